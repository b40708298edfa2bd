"""Double-double numbers agree with mpmath to far more digits than float64 has."""

import mpmath
import numpy as np
import pytest

from numlens._explain.shadow.arithmetic import COMPARISONS, EXACT, MP, WIDE
from numlens._explain.shadow.double_double.system import DoubleDoubleSystem

SYSTEM = DoubleDoubleSystem(special=True)
BINARY = ["add", "sub", "mul", "div", "pow", "atan2", "max", "min"]
NOT_SMOOTH = ["rem", "floor", "ceil"]
OTHER_ARITY = ["add_any", "fma", "fmuladd", "polynomial", "clamp"]
UNARY = sorted(SYSTEM.functions.keys() - {*BINARY, *NOT_SMOOTH, *OTHER_ARITY})
EDGES = np.array([0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, np.inf, -np.inf, np.nan])


@pytest.fixture(autouse=True)
def precise():
    with MP.workprec(400), np.errstate(all="ignore"):
        yield


def numbers(seed, shape=(150,), decades=(-25, 2)):
    """Numbers of all sizes and both signs, whose low parts are not zero."""
    random = np.random.default_rng(seed)
    sizes = np.where(random.random(shape) < 0.5, 1, 10 ** random.uniform(*decades, shape))
    return SYSTEM.functions["div"](random.normal(size=shape) * sizes * 7, 7.0)


def exactly(array):
    convert = np.frompyfunc(lambda h, low, e: MP.ldexp(MP.mpf(h) + low, int(e)), 3, 1)
    return np.asarray(convert(array["high"], array["low"], array["exponent"]), object)


def assert_close(got, want, scale=None, bits=92):
    scale = abs(want) if scale is None else scale
    for one, other, size in zip(*map(np.ravel, (exactly(got), want, scale)), strict=True):
        if mpmath.isfinite(other):
            assert abs(one - other) <= size * 2.0**-bits, (one, other)
        else:
            assert str(one) == str(other)


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_a_function_agrees_with_mpmath(name):
    operands = [numbers(seed) for seed in range(2 if name in BINARY else 1)]
    want = EXACT.functions[name](*map(exactly, operands))
    assert_close(SYSTEM.functions[name](*operands), want)


@pytest.mark.parametrize("name", sorted({*UNARY, *BINARY, *NOT_SMOOTH} & WIDE.functions.keys()))
def test_zeros_infinities_and_nans_are_as_in_float64(name):
    operands = np.meshgrid(EDGES, EDGES) if name in (*BINARY, "rem") else [EDGES]
    got = SYSTEM.view(SYSTEM.functions[name](*map(SYSTEM.lift, operands)))
    np.testing.assert_allclose(got, WIDE.functions[name](*operands), rtol=1e-14)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_are_as_in_float64(name):
    operands = [EDGES] if name == "is_finite" else np.meshgrid(EDGES, EDGES)
    got = SYSTEM.compare(name, *map(SYSTEM.lift, operands))
    np.testing.assert_array_equal(got, COMPARISONS[name](*operands))


@pytest.mark.parametrize("power", [-3, -1, 0, 1, 2, 7, 100])
def test_whole_powers_of_both_signs(power):
    x = numbers(0)
    assert_close(SYSTEM.functions["pow"](x, power), exactly(x) ** power)


def test_the_range_is_far_beyond_float64s():
    f, x = SYSTEM.functions, np.array([-1e6, -800.0, 800.0, 1e6])
    np.testing.assert_allclose(SYSTEM.view(f["log"](f["exp"](x))), x, rtol=1e-15)
    assert SYSTEM.view(f["exp"](x)).tolist() == [5e-324] * 2 + [np.finfo(float).max] * 2
    assert SYSTEM.view(f["exp"](np.array([-1e30, 1e30]))).tolist() == [0, np.inf]
    assert SYSTEM.view(f["pow"](f["exp"](np.array([-1e8, 1e8])), 4)).tolist() == [0, np.inf]


def test_a_huge_angle_is_still_right_to_float64():
    x = np.array([1e13, -3e40, 1e300])
    np.testing.assert_allclose(SYSTEM.view(SYSTEM.functions["cos"](x)), np.cos(x), rtol=1e-14)


@pytest.mark.parametrize("length", [1, 2, 7, 16])
@pytest.mark.parametrize("name", ["add", "mul", "max", "min"])
def test_reductions_and_accumulations(name, length):
    x = SYSTEM.functions["abs"](numbers(0, (3, length)))
    ours, theirs = SYSTEM.reducers[name], EXACT.reducers[name]
    assert_close(ours.reduce(x, 1), theirs.reduce(exactly(x), 1))
    assert_close(ours.accumulate(x, 1), theirs.accumulate(exactly(x), 1))


def test_updates_at_repeated_places_are_all_added():
    places = np.random.default_rng(0).integers(0, 6, 40)
    array, updates = (SYSTEM.functions["abs"](numbers(n, (n,))) for n in (8, 40))
    want = exactly(array)
    np.add.at(want, places, exactly(updates))
    SYSTEM.reducers["add"].at(array, places, updates)
    assert_close(array, want)


@pytest.mark.parametrize("rows", [2, 100])
def test_a_matrix_product(rows):
    left, right = numbers(0, (2, rows, 50)), numbers(1, (2, 50, 30))
    a, b = exactly(left[:, :2]), exactly(right)
    assert_close(SYSTEM.matmul(left, right)[:, :2], a @ b, abs(a) @ abs(b), bits=90)


def test_a_large_matrix_product_keeps_infinities_and_nans_apart():
    left, right = np.random.default_rng(0).uniform(1, 2, (2, 1, 80, 80))
    left[0, 1, 2], left[0, 3, 4], right[0, 5, 6], left[0, 7] = np.inf, np.nan, -np.inf, 0
    got = SYSTEM.view(SYSTEM.matmul(SYSTEM.lift(left), SYSTEM.lift(right)))
    np.testing.assert_allclose(got, left @ right, rtol=1e-13)
