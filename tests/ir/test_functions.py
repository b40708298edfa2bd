"""Each row of the table of elementary functions says what the libraries do."""

from operator import attrgetter

import mpmath
import numpy as np
import pytest

from numlens._ir.functions import FUNCTIONS, Sign

jax = pytest.importorskip("jax")

GRID = np.array([-2.5, -0.75, -0.25, 0.25, 0.75, 2.5], np.float32)


@pytest.mark.parametrize("row", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_row_is_true(row):
    function = attrgetter(row.jax)(jax)
    results = np.asarray(function(GRID))
    inside = (row.domain[0] <= GRID) & (row.domain[1] >= GRID)
    assert (np.isnan(results) == ~inside).all()
    operands, results = GRID[inside], results[inside]
    if row.numpy:
        assert getattr(np, row.numpy)(operands) == pytest.approx(results, rel=1e-4)
    if row.mpmath:
        exact = [float(getattr(mpmath, row.mpmath)(float(x))) for x in operands]
        assert exact == pytest.approx(results, rel=1e-4)
    if row.sign is not Sign.UNKNOWN:
        assert (results * (operands if row.sign is Sign.OF_OPERAND else 1) >= 0).all()
    for pole in row.poles:
        assert np.isinf(function(float(pole)))
    for point in row.vertical:
        value, slope = jax.value_and_grad(function)(float(point))
        assert np.isfinite(value)
        assert not np.isfinite(slope)
    if row.safe_operand is not None:
        assert np.isfinite(jax.value_and_grad(function)(float(row.safe_operand))).all()
