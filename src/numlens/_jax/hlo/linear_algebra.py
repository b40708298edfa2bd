"""Products, convolutions, Fourier transforms, and the calls of LAPACK and cuSOLVER."""

import re
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from numlens._jax.hlo.attributes import choice, fields, pairs
from numlens._jax.hlo.rules import Array, NoRule, RuleInput, defines

_ROUTINE = re.compile(r"(?:lapack_[sdcz]|(?:cu|hip)solver_)(\w+)_ffi")
# A routine's options are LAPACK's own letters, or flags for cuSOLVER.
Options = Mapping[str, object]
Routine = Callable[..., Sequence[Array | None]]


def _precision(use: RuleInput) -> tuple[lax.Precision, lax.Precision] | None:
    names = [choice(each) for each in use.attributes.get("precision_config") or ()]
    if use.attributes.get("algorithm"):
        raise NoRule
    return None if set(names) <= {"DEFAULT"} else (lax.Precision[names[0]], lax.Precision[names[1]])


@defines("dot", "dot_general")
def _dot(use: RuleInput, left: Array, right: Array) -> Array:
    found = fields(use.attributes.get("dot_dimension_numbers", ""))
    contracting, batch = (
        (found.get(f"lhs_{kind}_dimensions", ()), found.get(f"rhs_{kind}_dimensions", ()))
        for kind in ("contracting", "batching")
    )
    if use.node.name == "dot":
        contracting = (left.ndim - 1,), (0,)
    return lax.dot_general(left, right, (contracting, batch), _precision(use), use.type.dtype)


@defines("convolution")
def _convolution(use: RuleInput, x: Array, kernel: Array) -> Array:
    layouts = [
        x.split(", ") for x in re.findall(r"\[([^]]*)\]", use.attributes["dimension_numbers"])
    ]
    rank = x.ndim - 2
    numbers = lax.ConvDimensionNumbers(*(
        tuple(layout.index(str(axis)) for axis in (*letters, *range(rank)))
        for layout, letters in zip(layouts, ("bf", "oi", "bf"), strict=True)
    ))  # fmt: skip
    flipped = zip(numbers.rhs_spec[2:], use.integers("window_reversal", rank, 0), strict=True)
    if axes := [axis for axis, is_flipped in flipped if is_flipped]:
        kernel = lax.rev(kernel, axes)
    return lax.conv_general_dilated(
        jnp.asarray(x),
        jnp.asarray(kernel),
        use.integers("window_strides", rank),
        pairs(use.attributes.get("padding"), rank),
        use.integers("lhs_dilation", rank),
        use.integers("rhs_dilation", rank),
        numbers,
        use.attributes["feature_group_count"],
        use.attributes["batch_group_count"],
        _precision(use),
        None if use.type.dtype == x.dtype else use.type.dtype,
    )


@defines("fft")
def _fourier(use: RuleInput, x: Array) -> Array:
    spectrum: Array = lax.fft(
        x, lax.FftType[choice(use.attributes["fft_type"])], use.integers("fft_length")
    )
    return spectrum


@defines("triangular_solve")
def _triangular_solve(use: RuleInput, a: Array, b: Array) -> Array:
    given, operation = use.attributes, choice(use.attributes["transpose_a"])
    letters = {
        "side": "L" if given["left_side"] else "R",
        "uplo": "L" if given["lower"] else "U",
        "diag": "U" if given["unit_diagonal"] else "N",
        "trans_x": {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[operation],
    }
    return _trsm(letters, a, b)[0]


@defines("cholesky")
def _cholesky(use: RuleInput, x: Array) -> Array:
    return _potrf({"lower": use.attributes.get("lower", False)}, x)[0]


def call_routine(use: RuleInput, target: str, operands: Sequence[Array]) -> list[Array]:
    """A result that a routine leaves out is its status, or memory that it only worked in.

    These are zeros. JAX's functions give NaN where a routine fails, as the module would have.
    """
    match = _ROUTINE.fullmatch(target)
    given = use.attributes.get("mhlo.backend_config", use.attributes.get("backend_config"))
    if not match or match[1] not in _ROUTINES or not isinstance(given, dict):
        raise NoRule
    options = {key: chr(x) if type(x) is int and x >= ord("A") else x for key, x in given.items()}
    results = [*_ROUTINES[match[1]](options, *operands), *[None] * len(use.types)]
    pairs = zip(results, use.types, strict=False)
    return [jnp.zeros(type_.shape, type_.dtype) if x is None else x for x, type_ in pairs]


def _is_lower(options: Options) -> bool:
    return options.get("uplo") == "L" or bool(options.get("lower"))


def _getrf(options: Options, x: Array) -> Sequence[Array]:
    factors, pivots, _ = lax.linalg.lu(x)
    return factors, pivots + 1  # LAPACK counts from 1.


def _potrf(options: Options, x: Array) -> Sequence[Array]:
    """The other triangle stays as it was."""
    is_lower = _is_lower(options)
    matrix = x if is_lower else jnp.conj(x).mT
    factor = lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)
    whole = jnp.where(jnp.tri(x.shape[-1], dtype=bool) | jnp.isnan(factor), factor, matrix)
    return [whole if is_lower else jnp.conj(whole).mT]


def _trsm(options: Options, a: Array, b: Array, *scale: Array) -> Sequence[Array]:
    """Until JAX 0.5, the call also had a factor for ``b``, which was always 1."""
    solution = lax.linalg.triangular_solve(
        a,
        b,
        left_side=options["side"] == "L",
        lower=_is_lower(options),
        transpose_a=options["trans_x"] != "N",
        conjugate_a=options["trans_x"] == "C",
        unit_diagonal=options["diag"] == "U",
    )
    return [solution * scale[0] if scale else solution]


def _syevd(options: Options, x: Array) -> Sequence[Array]:
    return lax.linalg.eigh(jnp.asarray(x), lower=_is_lower(options), symmetrize_input=False)


def _gesdd(options: Options, x: Array) -> Sequence[Array | None]:
    if "mode" not in options:  # cuSOLVER's results are in another order for each algorithm.
        raise NoRule
    if options["mode"] == "N":
        return None, lax.linalg.svd(x, compute_uv=False)
    left, values, right = lax.linalg.svd(x, full_matrices=options["mode"] == "A", compute_uv=True)
    return None, values, left, right


def _geqrf(options: Options, x: Array) -> Sequence[Array]:
    transposed, scales = jnp.linalg.qr(x, mode="raw")
    return transposed.mT, scales


def _geev(options: Options, x: Array) -> Sequence[Array | None]:
    """A real matrix's eigenvalues come as their real and their imaginary parts."""
    left, right = (options[side] == "V" for side in ("compute_left", "compute_right"))
    values, *vectors = lax.linalg.eig(
        x, compute_left_eigenvectors=left, compute_right_eigenvectors=right
    )
    parts = [values] if jnp.iscomplexobj(x) else [values.real, values.imag]
    return *parts, vectors[0] if left else None, vectors[-1] if right else None


def _gees(options: Options, x: Array) -> Sequence[Array]:
    return lax.linalg.schur(x, compute_schur_vectors=options["mode"] == "V")


def _gtsv(options: Options, *operands: jax.Array) -> Sequence[Array | None]:
    return None, None, None, lax.linalg.tridiagonal_solve(*operands)


_ROUTINES: dict[str, Routine] = {
    "geev": _geev,
    "gees": _gees,
    "gehrd": lambda options, x: lax.linalg.hessenberg(x),
    "geqrf": _geqrf,
    "gesdd": _gesdd,
    "getrf": _getrf,
    "gtsv": _gtsv,
    "potrf": _potrf,
    "trsm": _trsm,
    **dict.fromkeys(("heevd", "syevd"), _syevd),
    **dict.fromkeys(
        ("hetrd", "sytrd"), lambda options, x: lax.linalg.tridiagonal(x, lower=_is_lower(options))
    ),
    **dict.fromkeys(("orgqr", "ungqr"), lambda options, *xs: [lax.linalg.householder_product(*xs)]),
}
