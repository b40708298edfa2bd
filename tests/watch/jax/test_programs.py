"""A JAX program is stopped at the first NaN that matters, however it is compiled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens

MODEL = """
    from functools import partial
    import jax, jax.numpy as jnp, numpy as np, optax
    from jax.sharding import Mesh, PartitionSpec as P

    def loss(params, x, valid):
        errors = (x @ params["w"] - 1) ** 2
        return jnp.sum(errors * valid) / jnp.sum(valid)  # here

    def update(params, x, valid):
        value, grads = jax.value_and_grad(loss)(params, x, valid)
        return jax.tree.map(lambda w, g: w - 0.01 * g, params, grads), value

    def averaged(params, x, valid):
        return jax.lax.pmean(update(params, x, valid), "i")

    def batch(number, shape=(4,)):
        valid = np.ones(shape, "f")
        valid[empty] = number != 37
        return np.random.default_rng(number).normal(size=(*shape, 3)).astype("f"), valid

    params, shape, empty, prepare = {"w": jnp.ones(3)}, (4,), ..., lambda batch: batch
"""
LOOP = """
    for number in range(60):
        params, value = step(params, *prepare(batch(number, shape)))
"""
STEPS = {
    "jit": "step = jax.jit(update)",
    "donated state": "step = jax.jit(update, donate_argnums=0)",
    "donated batches": """
        step = jax.jit(lambda p, x, v: (update(p, x, v)[0], x + 1), donate_argnums=(0, 1))
        prepare = jax.device_put
    """,
    "ahead of time": "step = jax.jit(update, donate_argnums=0).lower(params, *batch(0)).compile()",
    "eager": "step = update",
    "eager update": """
        gradient = jax.jit(jax.grad(loss))
        def step(params, x, valid):
            updates = jax.tree.map(lambda g: -0.01 * g, gradient(params, x, valid))
            return optax.apply_updates(params, updates), None
    """,
    "printing": """
        @jax.jit
        def step(params, x, valid):
            jax.debug.print("once")
            return update(params, x, valid)
    """,
    "pmap": """
        step = jax.pmap(averaged, "i", donate_argnums=0)
        params, shape, empty = {"w": jnp.ones((4, 3))}, (4, 2), 1
    """,
    "shard_map": """
        mesh = Mesh(np.array(jax.devices()), ("i",))
        specs = {"in_specs": (P(), P("i"), P("i")), "out_specs": P()}
        step = jax.jit(jax.shard_map(averaged, mesh=mesh, **specs))
        shape, empty = (8,), slice(2, 4)
    """,
}


@pytest.mark.parametrize("how", STEPS)
def test_the_line_and_the_step_are_found(watched, how):
    fault = watched(MODEL, STEPS[how], LOOP).fault
    assert fault.step == 37
    assert fault.device == (1 if how in ("pmap", "shard_map") else None)
    assert "for all later steps" in " ".join(fault.spoilt)


@pytest.mark.parametrize("how", STEPS)
def test_a_healthy_run_has_no_fault(watched, how):
    explanation = watched(MODEL, STEPS[how], LOOP.replace("60", "20")).explanation
    assert (explanation.faults, explanation.remarks) == ((), ())
    assert "in 20 steps" in repr(explanation)


def test_a_function_from_before_the_block_is_watched_and_donates_as_before():
    step = jax.jit(lambda x: jnp.sqrt(x - 1), donate_argnums=0)
    x = step(jnp.full(3, 1e4))
    with numlens.watch() as explanation:
        for _ in range(1000):
            x = step(x)
    assert explanation.faults[0].kind == "domain"
    assert explanation.faults[0].spoilt == ("the state, for all later steps: x",)
    given = jnp.ones(3)
    step(given)
    assert given.is_deleted()


def test_results_are_unchanged():
    step = jax.jit(lambda w: w - 0.1 * jax.grad(lambda w: jnp.sin(w).sum())(w), donate_argnums=0)

    def train():
        w = jnp.arange(5.0)
        for _ in range(100):
            w = step(w)
        return np.asarray(w)

    with numlens.watch():
        inside = train()
    assert inside.tobytes() == train().tobytes()


def test_nnx_names_are_the_users(watched):
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    fault = watched("""
        import jax.numpy as jnp, optax
        from flax import nnx

        class Model(nnx.Module):
            def __init__(self, rngs):
                self.head = nnx.Linear(2, 2, use_bias=False, rngs=rngs)
                self.dropout = nnx.Dropout(0.1, rngs=rngs)

            def __call__(self, x):
                scores = nnx.softmax(self.head(self.dropout(x)))
                return jnp.linalg.norm(scores - 0.5)  # here

        @nnx.jit
        def step(model, optimizer, x):
            optimizer.update(model, nnx.grad(lambda model: model(x))(model))

        model = Model(nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
        for number in range(20):
            step(model, optimizer, jnp.ones((8, 2)) * (number != 9))
    """).fault
    assert (fault.step, fault.output) == (9, "model.head.kernel[0, 0]")


def test_equinox_names_are_the_users(watched):
    pytest.importorskip("equinox")
    fault = watched("""
        import equinox as eqx, jax, jax.numpy as jnp

        @eqx.filter_jit(donate="all")
        def step(model, x):
            grads = eqx.filter_grad(lambda model: jnp.linalg.norm(model(x)))(model)  # here
            return eqx.apply_updates(model, jax.tree.map(lambda g: -0.01 * g, grads))

        net = eqx.nn.Linear(2, 2, use_bias=False, key=jax.random.key(0))
        for number in range(20):
            net = step(net, jnp.ones(2) * (number != 9))
    """).fault
    assert (fault.step, fault.output) == (9, "net.weight[0, 0]")


def test_what_is_meant_or_goes_nowhere_is_no_fault(watched, capfd):
    explanation = watched("""
        import jax, jax.numpy as jnp

        @jax.jit
        def step(w, best, history, x, mask, number):
            def loss(w):
                scores = x @ w + mask
                return -jax.nn.log_softmax(scores)[:, 0].mean(), scores
            (value, scores), grad = jax.value_and_grad(loss, has_aux=True)(w)
            hits = jax.nn.one_hot(scores.argmax(-1), 3).sum(0)
            jax.debug.print("once")
            best = jnp.where(number > 3, jnp.minimum(best, value), best)
            return w - 0.1 * grad, best, history.at[number].set(value), hits / hits, scores

        w, best, history = jnp.ones((2, 3)), jnp.inf, jnp.full(9, jnp.nan)
        for number in range(6):
            x = jnp.array([[-1.0, 2.0]])
            x = jnp.where(x > 0, jnp.log(x), x)
            mask = jnp.array([0, 0, -jnp.inf])
            w, best, history, recall, _ = step(w, best, history, x, mask, number)
    """).explanation
    assert explanation.faults == ()
    [remark] = explanation.remarks
    assert "0.0 / 0.0" in remark and "not counted" in remark
    assert capfd.readouterr().out.count("once") == 6


def test_one_bad_loss_leaves_the_state_finite(watched):
    fault = watched("""
        import jax, jax.numpy as jnp

        @jax.jit
        def step(w, count):
            value, grad = jax.value_and_grad(lambda w: w.sum() / count)(w)  # here
            return jnp.where(jnp.isfinite(grad), w - grad, w), value

        w = jnp.ones(2)
        for number in range(9):
            w, value = step(w, abs(number - 5.0))
    """).fault
    assert (fault.step, fault.spoilt) == (5, ("the loss of this step", "the state is still finite"))


def test_bad_data_is_named_by_its_argument(watched):
    script = MODEL.replace("  # here", "").replace("- 1) ** 2", "- 1) ** 2  # here")
    fault = watched(
        script,
        STEPS["jit"],
        """
        data = np.ones((30, 4, 3), "f")
        data[11, 2, 1] = np.nan
        for number in range(30):
            params, value = step(params, data[number], np.ones(4))
    """,
    ).fault
    assert (fault.step, fault.message) == (11, "the argument data[number][2, 1] is already nan")


@pytest.mark.parametrize("wrap", ["jax.jit", ""])
def test_divergence_points_at_the_learning_rate(watched, wrap):
    script = f"""
        import jax, jax.numpy as jnp, optax

        rate = optax.piecewise_constant_schedule(0.1, {{20: FACTOR}})  # here
        optimizer = optax.sgd(rate)

        def step(w, state):
            updates, state = optimizer.update(jax.grad(lambda w: ((w - 1) ** 2).sum())(w), state)
            return optax.apply_updates(w, updates), state

        step, w = {wrap}(step), jnp.full(2, 2.0)
        state = optimizer.init(w)
        for _ in range(60):
            w, state = step(w, state)
    """
    fault = watched(script.replace("FACTOR", "1000")).fault
    assert fault.kind == "divergence" and "lower the learning rate" in fault.help
    assert int(fault.message.split()[-2]) in range(12, 23)
    assert watched(script.replace("FACTOR", "1")).explanation.faults == ()


def test_a_program_that_does_not_train_answers_for_what_it_prints(watched):
    fault = watched("""
        import jax.numpy as jnp
        x = jnp.array([-1.0, 2.0])
        harmless = jnp.where(x > 0, jnp.log(x), 0)
        roots = jnp.sqrt(x)  # here
        print(harmless.sum(), (2 * roots).sum())
    """).fault
    assert (fault.kind, fault.step) == ("domain", None)


def test_a_program_that_dies_of_its_own_check_is_explained():
    with pytest.raises(RuntimeError, match="no valid start"), numlens.watch() as explanation:
        slope = jax.grad(lambda k: 1 / (1 + (k / jnp.zeros(())) ** 2))(2.0)
        if not jnp.isfinite(slope):
            raise RuntimeError("no valid start")
    assert explanation.faults[0].kind == "division-by-zero"


def test_steps_before_the_first_are_not_checked(watched):
    run = watched(MODEL, STEPS["donated state"], LOOP, from_step=30)
    assert run.fault.step == 37
    assert run.explanation.remarks == ("not seen: the steps before step 30.",)
    late = watched(MODEL, STEPS["jit"], LOOP, from_step=40).explanation.faults[0]
    assert (late.step, late.message) == (40, 'the argument params["w"][0] is already nan')


@pytest.mark.parametrize("pause", [0, 0.03])
def test_the_gradient_of_one_number_is_followed_into_the_state(watched, pause):
    source = f"""
        import time
        import jax, jax.numpy as jnp

        def loss(scale, x):
            return jnp.sqrt(jnp.sum((scale * x) ** 2))  # here

        gradient, scale = jax.jit(jax.value_and_grad(loss)), 1.0
        for number in range(12):
            time.sleep({pause})  # So that the results are checked before they are used.
            value, slope = gradient(scale, jnp.full(3, number - 8.0))
            scale -= 0.01 * slope
    """
    result = watched(source)
    assert (result.fault.step, result.explanation.remarks) == (8, ())
