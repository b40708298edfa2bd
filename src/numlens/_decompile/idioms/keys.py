"""Raw random keys, which JAX wraps on their way into each function and unwraps on the way out."""

from collections.abc import Iterator

from numlens._decompile.idioms.operands import plain, through
from numlens._decompile.syntax import Code, call
from numlens._ir import Operation
from numlens._ir.rewrite import made_by


def _key_function(root: Operation) -> Iterator[Code]:
    raw = root.primitive == "random_unwrap"
    op = made_by(root.inputs[0], "random_seed", "random_split", "random_fold_in") if raw else root
    if op is None:
        return
    key = through(op.inputs[0], "random_wrap") if raw else op.inputs[0]
    if op.primitive == "random_seed":
        yield call("jax.random.PRNGKey" if raw else "jax.random.key", plain(key))
    elif op.primitive == "random_fold_in":
        yield call("jax.random.fold_in", key, plain(through(op.inputs[1], "convert_element_type")))
    elif len(shape := op.params["shape"]) == 1:
        yield call("jax.random.split", key, *(() if shape == (2,) else shape))


PROPOSERS = ((("random_unwrap", "random_seed", "random_fold_in"), _key_function),)
