"""What a text does not show is inferred from evidence, or refused. It is never made up."""

import jax
import jax.numpy as jnp
import pytest

import numlens


@pytest.mark.parametrize(
    ("inputs", "equations", "args", "expected", "types"),
    [
        ("a", "z = div a 2", [7], 3, "i32[]"),
        ("a", "z = div a 2.0", [7.0], 3.5, "f32[]"),
        ("a b", "c = rem a 4 z = div b c", [6, -7], -3, "i32[]"),
        ("a b", "c = div a b d = gt c 0 z = select d c a", [7, 2], 3, "i32[]"),
        ("a", "b = div a 2 z = sqrt b", [4.5], 1.5, "f32[]"),
        (
            "a b",
            "c = div a 2 d = convert_element_type[new_dtype=float32] c z = mul d b",
            [7, 0.5],
            1.5,
            "i32[] and f32[]",
        ),
        (
            "a b",
            "c = div a b z = convert_element_type[new_dtype=float32 old_dtype=int32] c",
            [7, 2],
            3.0,
            "i32[]",
        ),
        (
            "a",
            "z = xla_call[call_jaxpr={ lambda ; b c. let d = div b c in (d,) } name=f] a 2",
            [7],
            3,
            "i32[]",
        ),
    ],
)
def test_untyped_inputs_take_the_dtype_that_the_text_shows(
    inputs, equations, args, expected, types
):
    program = numlens.decompile_jaxpr(f"{{ lambda ; {inputs}. let {equations} in (z,) }}")
    assert program(*args) == expected
    assert f"taken to be {types}." in " ".join(program.source.split())


def own_relu(*, jitted, rule_has_name):
    def relu(x):
        return jnp.maximum(x, 0)

    def surrogate(primals, tangents):
        return function(*primals), tangents[0] * jax.nn.sigmoid(*primals)

    function = jax.custom_jvp(jax.jit(relu) if jitted else relu)
    if rule_has_name:
        function.defjvp(surrogate)
    else:
        function.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))
    return function


@pytest.mark.parametrize(("jitted", "rule_has_name"), [(False, False), (False, True), (True, True)])
def test_a_users_relu_does_not_get_the_rule_of_jax(jitted, rule_has_name):
    relu = own_relu(jitted=jitted, rule_has_name=rule_has_name)
    text = str(jax.make_jaxpr(lambda x, y: relu(x) + jax.nn.relu(y))(1.0, 1.0))
    program = numlens.decompile_jaxpr(text)
    assert program(2.0, 3.0) == 5
    assert jax.grad(program, 1)(-1.0, 1.0) == 1
    with pytest.raises(NotImplementedError, match="lost its derivative rule"):
        jax.grad(program)(-1.0, 1.0)


def test_a_users_rule_inside_a_function_named_like_one_of_jax_is_not_replaced():
    @jax.jit
    def hard_sigmoid(x):
        return relu6(x + 3.0) / 6.0

    @jax.custom_jvp
    @jax.jit
    def relu6(x):
        return jnp.minimum(jnp.maximum(x, 0), 6.0)

    relu6.defjvp(lambda primals, tangents: (relu6(*primals), tangents[0]))
    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(hard_sigmoid)(jnp.float32(9))))
    with pytest.raises(NotImplementedError, match="lost its derivative rule"):
        jax.grad(program)(9.0)
