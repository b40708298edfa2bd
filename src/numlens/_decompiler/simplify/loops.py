"""Turning the ``while`` that ``vmap`` makes, with a test for each element, into an ordinary one."""

from numlens._ir import Atom, Graph, Operation, Value


def unbatched_loop(cond: Graph, body: Graph, cond_nconsts: int) -> tuple[Graph, Graph]:
    """A loop that runs while any element goes on, and leaves the finished ones as they are.

    The new body takes the test's constants before its own.
    """
    test = cond.outputs[0].type
    axes = tuple(range(len(test.shape)))
    anywhere = Value(test._replace(shape=()))
    reduction = Operation("reduce_or", [cond.outputs[0]], [anywhere], {"axes": axes})

    consts = [Value(value.type) for value in cond.inputs[:cond_nconsts]]
    carry = body.inputs[len(body.inputs) - len(body.outputs) :]
    running = Value(test, "running")
    steps = [Operation("closed_call", [*consts, *carry], [running], {"graph": cond})]
    results: list[Atom] = []
    for old, new in zip(carry, body.outputs, strict=True):
        mask, kept = Value(test._replace(shape=old.type.shape)), Value(old.type)
        params = {"shape": old.type.shape, "broadcast_dimensions": axes}
        steps.append(Operation("broadcast_in_dim", [running], [mask], params))
        steps.append(Operation("select_n", [mask, old, new], [kept]))
        results.append(kept)
    return (
        Graph(cond.inputs, [*cond.operations, reduction], [anywhere], cond.name, cond.library),
        Graph(
            [*consts, *body.inputs], [*body.operations, *steps], results, body.name, body.library
        ),
    )
