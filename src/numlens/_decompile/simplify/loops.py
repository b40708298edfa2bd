"""Turning the ``while`` that ``vmap`` makes, with a test for each element, into an ordinary one."""

from numlens._ir import Atom, Graph, Operation, Value, While


def unbatched_loop(loop: While) -> tuple[Graph, Graph]:
    """A loop that runs while any element goes on, and leaves the finished ones as they are.

    The new body takes the test's constants before its own.
    """
    cond, body = loop.test, loop.body
    test = cond.outputs[0].type
    axes = tuple(range(len(test.shape)))
    anywhere = Value(test._replace(shape=()))
    reduction = Operation("reduce_or", [cond.outputs[0]], [anywhere], {"axes": axes})

    consts = [Value(atom.type) for atom in loop.test_consts]
    carry = loop.body_carries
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
