"""The values that a printed jaxpr leaves out."""

import jax.numpy as jnp
import numpy as np
import pytest

import numlens
from tests.decompile.checks import assert_same

A, B, C, X = (jnp.array(pair, jnp.float32) for pair in ([1, 2], [3, 5], [7, 11], [13, 17]))
SCALED = "{ lambda %s; %s. let e:f32[2] = mul d %s in (e,) }"
INNER = SCALED % ("", "d:f32[2]", "[...]:f32[2]")
# Each scales its operand by the constant that INNER leaves out.
HOLDERS = {
    "jit": f"c:f32[2] = jit[name=g jaxpr={SCALED % ('k:f32[2]', 'd:f32[2]', 'k')}] b",
    "custom": f"c:f32[2] = custom_jvp_call[name=g call_jaxpr={INNER} jvp=jvp] b",
    "cond": f"c:f32[2] = cond[branches=({{ lambda ; d:f32[2]. let in (d,) }} {INNER})] 1:i32[] b",
    "scan": f"c:f32[2] = scan[jaxpr={INNER} length=1 reverse=False unroll=1] b",
    "while": f"""c:f32[2] = while[body_jaxpr={INNER} body_nconsts=0 cond_nconsts=1
        cond_jaxpr={{ lambda ; f:f32[2] g:f32[2]. let h:bool[2] = eq f g
          i:bool[] = reduce_and[axes=(0,)] h in (i,) }}] b b""",
}
TEXT = """{ lambda a:f32[2]; b:f32[2]. let %s
    j:f32[2] = sub c [...]:f32[2]  l:f32[2] = div j a in (l,) }"""


@pytest.mark.parametrize("name", HOLDERS)
def test_constvars_come_first_and_then_literals(name):
    text, expected = TEXT % HOLDERS[name], (X * B - C) / A
    assert_same(expected, numlens.decompile_jaxpr(text, [A, B, C])(X))
    assert_same(expected, numlens.decompile_jaxpr(text, [A])(B, C, X))
    open_ = numlens.decompile_jaxpr(text)
    assert_same(expected, open_(A, B, C, X))
    assert "they are the first 3 parameters" in open_.source


def test_plain_data_takes_the_declared_dtype():
    text = "{ lambda a:i8[2]; . let b:i8[2] = neg a in (b,) }"
    assert_same(jnp.array([-1, -2], jnp.int8), numlens.decompile_jaxpr(text, [[1, 2]])())


@pytest.mark.parametrize(
    ("consts", "message"),
    [
        ([A, B], r"leaves out one constant \(i8\[2\]\)"),
        ([np.zeros(3)], r"must be i8\[2\], but f64\[3\]"),
        ([[1.5, 2]], r"must be i8\[2\]"),
        ([[300, 2]], r"must be i8\[2\]"),
        (["ab"], r"must be i8\[2\]"),
        ([[[1], 2]], r"must be i8\[2\]"),
    ],
)
def test_wrong_constants_are_refused(consts, message):
    with pytest.raises(numlens.NumlensError, match=message):
        numlens.decompile_jaxpr("{ lambda a:i8[2]; . let b:i8[2] = neg a in (b,) }", consts)
