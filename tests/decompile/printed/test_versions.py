"""What each version of JAX prints, from 0.3 to the installed one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, normal

X = normal(4)
MATRIX = normal(4, 4) + 3 * jnp.eye(4)

# Each is a text as an earlier JAX lays it out, and the function of one f32[4] that it means.
EARLIER = {
    "xla_call": (
        """{ lambda ; a:f32[4]. let
            b:f32[4] c:* = xla_call[
              backend=None
              call_jaxpr={ lambda ; d:f32[4] e:f32[]. let f:f32[4] = mul d e in (f, *) }
              device=None
              donated_invars=(False, False)
              inline=False
              name=<lambda>
            ] a 2.0
          in (b,) }""",
        lambda x: 2 * x,
    ),
    "select": (
        """{ lambda ; a:f32[4]. let b:bool[4] = gt a 0.0
            c:f32[4] = neg a  d:f32[4] = select b a c in (d,) }""",
        jnp.abs,
    ),
    "custom_jvp_call_jaxpr": (
        """{ lambda ; a:f32[4]. let b:f32[4] = custom_jvp_call_jaxpr[
              fun_jaxpr={ lambda ; c:f32[4]. let d:f32[4] = max c 0.0 in (d,) }
              jvp_jaxpr_thunk=<function _memoize.<locals>.memoized at 0x7f3a1c2b>
              num_consts=0
            ] a in (b,) }""",
        jax.nn.relu,
    ),
    "remat_call": (
        """{ lambda ; a:f32[4]. let b:f32[4] = remat_call[
              call_jaxpr={ lambda ; c:f32[4]. let d:f32[4] = sin c in (d,) }
              concrete=False differentiated=False name=layer policy=None prevent_cse=True
            ] a in (b,) }""",
        jnp.sin,
    ),
    "enumeration reprs": (
        """{ lambda ; a:f32[4]. let b:f32[] = dot_general[
              dimension_numbers=(((0,), (0,)), ((), ()))
              precision=(<Precision.HIGHEST: 2>, <Precision.HIGHEST: 2>)
              preferred_element_type=None
            ] a a
            c:f32[] = round[rounding_method=RoundingMethod.TO_NEAREST_EVEN] b
            d:f32[] = device_put[device=None] c in (d,) }""",
        lambda x: jnp.round(x @ x),
    ),
    "xla_pmap": (
        """{ lambda ; a:f32[4]. let b:f32[4] = xla_pmap[
              axis_name=i axis_size=4 backend=None
              call_jaxpr={ lambda ; c:f32[] d:f32[]. let
                  e:f32[] = pmax[axes=('i',) axis_index_groups=None] c
                  f:f32[] = sub e c  g:f32[] = mul f d in (g,) }
              devices=None donated_invars=(False, False) global_axis_size=4 in_axes=(0, None)
              is_explicit_global_axis_size=False name=gap out_axes=(0,)
            ] a 2.0 in (b,) }""",
        lambda x: 2 * (x.max() - x),
    ),
    "shard_map with names": (
        """{ lambda ; a:f32[4]. let b:f32[1] = shard_map[
              auto=frozenset() check_rep=True in_names=({0: ('i',)},)
              jaxpr={ lambda ; c:f32[1]. let
                  d:f32[] = pbroadcast[axes=('i',) axis_index_groups=None] 0.0
                  e:f32[1] = max c d
                  f:f32[1] = psum2[axes=('i',) axis_index_groups=None] e in (f,) }
              mesh=Mesh(device_ids=array([0, 1, 2, 3]), axis_names=('i',))
              out_names=({},) rewrite=True
            ] a in (b,) }""",
        lambda x: jax.nn.relu(x).sum(keepdims=True),
    ),
    "bare literals take the dtype around them": (
        """{ lambda ; a:f32[4]. let
            b:bf16[4] = convert_element_type[new_dtype=bfloat16 weak_type=False] a
            c:bf16[4] = mul b -0  d:u8[2] = broadcast_in_dim[broadcast_dimensions=() shape=(2,)] 255
            e:u32[] = not 4294967295  f:c64[] = neg (1-2j)  g:f32[] = select_n True -inf 1e-07
            h:f16[] = cond[branches=({ lambda ; . let in (1,) } { lambda ; . let in (0.5,) })
              linear=()] 1
          in (c, d, e, f, g, h) }""",
        lambda x: (
            x.astype(jnp.bfloat16) * -0.0,
            jnp.full(2, 255, jnp.uint8),
            jnp.uint32(0),
            jnp.complex64(-1 + 2j),
            jnp.float32(1e-7),
            jnp.float16(0.5),
        ),
    ),
    "a hoisted jaxpr used before it is defined": (
        """let outer = { lambda ; a:f32[4]. let
          b:f32[4] = pjit[name=my layer jaxpr=my layer] a in (b,) } in
        let my layer = { lambda ; c:f32[4]. let d:f32[4] = cos c in (d,) } in
        { lambda ; e:f32[4]. let f:f32[4] = pjit[name=outer jaxpr=outer] e
          g:f32[4] = pjit[name=outer jaxpr=outer] f in (g,) }""",
        lambda x: jnp.cos(jnp.cos(x)),
    ),
    "high-level primitives": (
        """{ lambda ; a:f32[4]. let b:f32[4] c:i32[4] = Frexp[x_aval=f32[4]] a
            d:f32[4] = Ldexp[x1_aval=f32[4] x2_aval=i32[4]] a c
            e:i32[5] = Nonzero[size=5 axes=(0,) out_dtype=int32] c 9:i32[]
            f:f32[4] = sort[dimension=0 is_stable=True num_keys=1] a
            g:i32[4] = SearchSorted[side=right dimension=0 batch_dims=0 method=scan] f b
          in (d, e, g) }""",
        lambda x: (
            jnp.ldexp(x, jnp.frexp(x)[1]),
            jnp.nonzero(jnp.frexp(x)[1], size=5, fill_value=9)[0],
            jnp.searchsorted(jnp.sort(x), jnp.frexp(x)[0], "right"),
        ),
    ),
}


@pytest.mark.parametrize("name", EARLIER)
def test_earlier_versions(name):
    text, meaning = EARLIER[name]
    program = numlens.decompile_jaxpr(text)
    assert_tidy(program.source)
    assert_same(meaning(X), program(X), tolerance=1e-6)


@jax.jit
def with_by_products(x):
    scale = jnp.abs(x).max()
    return scale, x / scale, jnp.argsort(x)


CURRENT = {
    "gradient": jax.grad(lambda x: jax.nn.logsumexp(jnp.tanh(jnp.outer(x, x) @ x))),
    "indexing": lambda x: x.at[jnp.argsort(x)[:2]].mul(x[::-2]).at[7].get(mode="fill"),
    "branches": jax.grad(lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.square, x).sum()),
    "loops": lambda x: lax.while_loop(
        lambda v: v.max() < 9, lambda v: lax.scan(lambda c, y: (c + 1, c + y), 1.0, v)[1], x
    ),
    "solve": lambda x: jnp.linalg.solve(jnp.outer(x, x) + jnp.eye(4), x),
    "random": lambda x: x * jax.random.normal(jax.random.split(jax.random.key(3))[1], (4,)),
    "complex": lambda x: jnp.abs(jnp.fft.rfft(x) * (1 - 2j) + 1j),
    "remat": jax.checkpoint(jnp.sin, policy=jax.checkpoint_policies.dots_saveable),
    "a dropped result that is used inside": lambda x: with_by_products(x)[1],
    "batched searchsorted": lambda x: jax.vmap(jnp.searchsorted, (1, None))(
        jnp.sort(jnp.outer(x, x), 0), x
    ),
    "custom_vmap": jax.custom_batching.sequential_vmap(jnp.sin),
    "platforms": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
}


@pytest.mark.parametrize("name", CURRENT)
def test_the_installed_version(name):
    jaxpr = jax.make_jaxpr(CURRENT[name])(X)
    program = numlens.decompile_jaxpr(str(jaxpr), jaxpr.consts)
    assert_tidy(program.source)
    assert_same(CURRENT[name](X), program(X), tolerance=1e-6)


@pytest.mark.parametrize("setting", ["source_info", "name_stack", "use_color", "print_effects"])
def test_decoration(setting):
    text = jax.make_jaxpr(CURRENT["loops"])(X).pretty_print(**{setting: True})
    assert_same(CURRENT["loops"](X), numlens.decompile_jaxpr(text)(X))


def test_the_cure_for_an_ambiguous_blank():
    several = jax.jit(lambda x: (jnp.exp(x), jnp.sin(jnp.exp(x)), jnp.tanh(x)))
    gradient = jax.grad(lambda x: several(x)[1].sum())
    text = jax.make_jaxpr(gradient)(X).pretty_print(custom_pp_eqn_rules=False)
    assert_same(gradient(X), numlens.decompile_jaxpr(text)(X), tolerance=1e-6)


def test_name_stacks_mark_the_backward_pass():
    jaxpr = jax.make_jaxpr(CURRENT["gradient"])(X)
    text = jaxpr.pretty_print(source_info=True, name_stack=True)
    assert "# Backward pass" in numlens.decompile_jaxpr(text).source


def test_the_tangent_of_an_integer():
    text = str(jax.make_jaxpr(jax.grad(lambda x, i: x[i], (0, 1), allow_int=True))(X, 1))
    by_x, by_index = numlens.decompile_jaxpr(text)(X, 1)
    assert by_x.tolist() == [0, 1, 0, 0] and by_index.dtype == jax.dtypes.float0


def test_symbolic_shapes():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), jnp.float32)

    def fn(x):
        return x.reshape(-1)[1:] * x.shape[0]

    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(fn)(rows)))
    assert_same(fn(MATRIX[:3]), program(MATRIX[:3]))


def test_wide_types_need_no_setting():
    text = "{ lambda ; a:f64[]. let b:f64[] = add a 1e-12 in (b,) }"
    assert np.asarray(numlens.decompile_jaxpr(text)(1.0)) == 1 + 1e-12
    assert not jax.config.jax_enable_x64


def test_without_types():
    scalar = "{ lambda ; a. let b = exp a c = add 1.0 b _ = log c d = div b c in (d,) }"
    assert "taken to be f32[]" in numlens.decompile_jaxpr(scalar).source
    assert numlens.decompile_jaxpr(scalar)(0.0) == 0.5
    summed = "{ lambda ; a%s. let b = mul a a c = reduce_sum[axes=(0,)] b in (c,) }"
    assert_same((X * X).sum(), numlens.decompile_jaxpr(summed % ":f32[4]")(X))
    with pytest.raises(numlens.NumlensError, match="write in the types"):
        numlens.decompile_jaxpr(summed % "")


def test_variables_named_like_keywords_and_numbers():
    text = """{ lambda ; in:c64[] let:f32[]. let if:c64[] = mul in (1+2j):c64[]
        ine:f32[] = min let inf:f32[]
        inf:f32[] ing:f32[] = optimization_barrier ine let
        nan:f32[] = sub inf 1.0:f32[]  is:f32[] = max nan -inf:f32[]
      in (if, is, in) }"""
    one = jnp.complex64(1)
    expected = one * (1 + 2j), jnp.float32(2), one
    assert_same(expected, numlens.decompile_jaxpr(text)(one, jnp.float32(3)))


def test_jaxs_own_functions_come_back_with_their_rules():
    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(jax.nn.relu)(0.0)))
    assert body(program).endswith("return jax.nn.relu(x)")
    assert jax.grad(program)(0.0) == 0


def test_a_lost_rule_is_said_and_raises():
    rounded = jax.custom_jvp(lambda x: jnp.floor(x))
    rounded.defjvps(lambda tangent, result, x: tangent)
    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(rounded)(1.5)))
    assert "leaves out custom derivative rules" in program.source
    with pytest.raises(NotImplementedError):
        jax.grad(program)(1.5)


def test_the_random_setting_is_said():
    text = str(jax.make_jaxpr(CURRENT["random"])(X))
    assert "jax_threefry_partitionable" in numlens.decompile_jaxpr(text).source
