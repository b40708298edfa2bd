"""The untyped jaxprs of JAX 0.1 and 0.2, and texts with other libraries' primitives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens

OLD = {
    "two semicolons": ("{ lambda ; ; a b.\n let c = mul a b\n in [c, a] }", (2.0, 3.0), (6, 2)),
    "a bare result and a stated shape": (
        "{ lambda ; a. let b = exp a c = reduce_sum[ axes=(0,) input_shape=(3,) ] b in c }",
        (np.zeros(3),),
        3,
    ),
    "a cond with two lists of operands": (
        """{ lambda ; a b.
          let c = gt a 0.0
              d = cond[ false_jaxpr={ lambda ; a b. let c = sub a b in c }
                        linear=(False, False, False)
                        true_jaxpr={ lambda ; a. let b = neg a in b } ] c a a b
          in d }""",
        (-1.0, 5.0),
        -6,
    ),
    "a while, whose bound is an integer": (
        """{ lambda ; a b.
          let _ _ c = while[ body_jaxpr={ lambda ; a b c. let d = add a 1 e = mul c c in (d, b, e) }
                             body_nconsts=0
                             cond_jaxpr={ lambda ; a b c. let d = lt a b in (d,) }
                             cond_nconsts=0 ] 0 a b
          in (c,) }""",
        (2, 3.0),
        81,
    ),
    "a scan that runs backwards": (
        """{ lambda ; a.
          let b c = scan[ forward=False
                          jaxpr={ lambda ; a b c. let d = add a b in (d, a) }
                          length=3
                          linear=(False, False, False)
                          num_carry=1
                          num_consts=0 ] 0.0 a *
          in (b, c) }""",
        (np.array([1.0, 2.0, 4.0]),),
        (7, [6, 4, 0]),
    ),
    "results whose shapes must be worked out": (
        """{ lambda ; a.
          let b = broadcast[ sizes=(2,) ] a
              c = concatenate[ dimension=0 operand_shapes=((2,), (2,)) ] b b
              d = slice[ limit_indices=(4,) operand_shape=(4,) start_indices=(1,) strides=None ] c
              e = dot[ precision=None ] d d
          in (e,) }""",
        (2.0,),
        12,
    ),
}


@pytest.mark.parametrize("name", OLD)
def test_an_old_form(name):
    text, args, expected = OLD[name]
    np.testing.assert_equal(
        jax.tree.map(np.asarray, numlens.decompile_jaxpr(text)(*args)), expected
    )


def test_an_unknown_primitive_is_a_call_that_the_user_fills_in():
    program = numlens.decompile_jaxpr("""{ lambda ; a:f32[3]. let
        b:f32[3] = smooth[jaxpr={ lambda ; c:f32[3]. let d:f32[3] = exp c in (d,) }
                          kind=<Kind.BOX> width=4] a
        e:f32[3] = add b a
      in (e,) }""")

    def smooth(x, width, kind, graph):
        assert kind == "<Kind.BOX>"
        return graph(x) * width

    assert program(jnp.zeros(3), smooth=smooth).tolist() == [4, 4, 4]
    with pytest.raises(numlens.NumlensError, match="no definition of smooth, .* at <jaxpr>:2"):
        program(jnp.zeros(3))


def test_equinoxs_guards_and_loops():
    internal = pytest.importorskip("equinox.internal")

    def function(x):
        x = internal.nondifferentiable_backward(internal.nonbatchable(x), name="it's [a] (b")
        _, filled = internal.while_loop(
            lambda carry: carry[0] < 2,
            lambda carry: (carry[0] + 1, carry[1].at[carry[0]].set(x)),
            (0, jnp.zeros(3)),
            max_steps=4,
            kind="checkpointed",
            buffers=lambda carry: carry[1],
        )
        return filled

    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(function)(1.0)))
    assert program(3.0).tolist() == [3, 3, 0]
