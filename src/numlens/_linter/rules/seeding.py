"""ND2xx: generators that are never seeded, seeded late, or seeded by something that varies."""

import re
from collections.abc import Iterator

from numlens._linter.rules import generators, seed_order
from numlens._linter.rules.check import Check, Site
from numlens._linter.semantic.arguments import Arguments
from numlens._linter.semantic.model import Target
from numlens._linter.semantic.project import Call, Scope
from numlens._linter.semantic.values import UNKNOWN, Built
from numlens._linter.summary.terms import CALLS, STORES, Term, last_word

_OWN_GENERATORS = (
    *[f"numpy.random.{name}" for name in ("default_rng", "RandomState", "SeedSequence")],
    *[f"numpy.random.{name}" for name in ("PCG64", "MT19937", "Philox", "SFC64")],
    "random.Random",
)
_RESEEDERS = (
    "numpy.random.seed",
    "random.seed",
    "torch.seed",
    "torch.cuda.seed",
    "torch.Generator.seed",
)
_OTHER_SEEDERS = ("torch.cuda.manual_seed", "torch.cuda.manual_seed_all", "jax.random.PRNGKey")
_SEED_TAKERS = (*_OWN_GENERATORS, *generators.SEEDERS, *_OTHER_SEEDERS, "jax.random.key")
_SOURCES = {
    **dict.fromkeys(["time.time", "time.time_ns", "time.monotonic"], "the clock"),
    **dict.fromkeys(["time.perf_counter", "time.perf_counter_ns"], "the clock"),
    **dict.fromkeys(["datetime.datetime.now", "datetime.datetime.utcnow"], "the clock"),
    **dict.fromkeys(
        ["os.urandom", "secrets.randbits", "secrets.randbelow"], "the system's entropy"
    ),
    **dict.fromkeys(["uuid.uuid4", "uuid.uuid1"], "the system's entropy"),
    "datetime.datetime.today": "the clock",
    "os.getpid": "the process's number",
    "builtins.id": "an object's address",
}
_SAMPLER = "torch.utils.data.DistributedSampler"
# These call set_epoch themselves.
_TRAINERS = {"lightning", "pytorch_lightning", "accelerate", "ignite", "mmengine"}
_EVALUATION = re.compile(r"(^|_)(val|valid|validation|eval|test)(_|set|$)")
_MOST_STEPS = 200


def check(check: Check) -> Iterator[Site]:
    yield from seed_order.check(check)
    words = {name.rpartition(".")[2] for name in (*_SEED_TAKERS, *_RESEEDERS)}
    for call in check.project.calls_of(words):
        targets = check.model.targets(call)
        if not targets and last_word(call.term[1]) == "manual_seed":  # Of a generator.
            targets = [Target(check.model.arguments(call), generators.SEED_CALLS["torch"])]
        for target in targets[:1]:
            if site := _seedless(check, call, target) or _varying(check, call, target):
                yield site
    yield from _samplers(check)


def _seedless(check: Check, call: Call, target: Target) -> Site | None:
    if target.name not in (*_OWN_GENERATORS, *_RESEEDERS) or not generators.is_seedless(target):
        return None
    for scope in call.scope.module.having(CALLS.format("seed")):
        for later in scope.body.calls["seed"]:
            if later[2] and id(call.term) in _makers(check, Call(scope, later))[0]:
                return None
    word = target.name.rpartition(".")[2]
    effect = "ignores every global seed" if target.name in _OWN_GENERATORS else "discards the seed"
    cure = "Call manual_seed with a seed." if "torch" in target.name else "Pass it a seed."
    message = f"{word}() without a seed starts afresh in every run, and {effect}"
    return Site(call.scope, call.span, "ND203", message, cure, op=word)


def _varying(check: Check, call: Call, target: Target) -> Site | None:
    if target.name not in _SEED_TAKERS:
        return None
    for argument in [*target.arguments.positional, *target.arguments.keywords.values()][:1]:
        if found := _source(check, argument.term, argument.call.scope):
            source, what, is_sure = found
            apart = source.scope is not call.scope or source.span[0] < call.span[0]
            return Site(
                call.scope,
                call.span,
                "ND204",
                f"this seed comes from {what}, so it differs in every run",
                "Take the seed from the run's configuration, and record it.",
                op=last_word(call.term[1]),
                doubts=() if is_sure else ("on other paths, the seed comes from elsewhere",),
                notes=(source.scope.module.note(source.span[0], f"{what} is read here"),) * apart,
            )
    return None


def _source(check: Check, seed: Term, scope: Scope) -> tuple[Call, str, bool] | None:
    """A call that varies and goes into ``seed``, what it reads, and whether it always does."""
    waiting = [(seed, scope, True)]
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_STEPS:
        term, scope, is_sure = waiting.pop()
        if id(term) in seen:
            continue
        seen.add(id(term))
        if term[0] == "call":
            call = Call(scope, term)
            for target in check.model.targets(call):
                if target.name in _SOURCES:
                    return call, _SOURCES[target.name], is_sure
                if target.name == "builtins.hash" and target.arguments.at(0).kind == "str":
                    return call, "a string's hash", is_sure
        parts = list(_parts(check, term, scope))
        is_sure = is_sure and (term[0] in ("math", "call") or len(parts) <= 1 + (term[0] == "attr"))
        waiting += [(part, owner, is_sure) for part, owner in parts]
    return None


def _parts(check: Check, term: Term, scope: Scope) -> Iterator[tuple[Term, Scope]]:
    """The terms from which a number is computed, one step back."""
    match term:
        case ["attr", inner, name]:
            yield inner, scope
            is_own = last_word(inner) == "self"
            for method in (
                scope.module.having_in(STORES.format(name), scope.owner) if is_own else ()
            ):
                yield from ((store[1], method) for store in method.body.stores[name])
        case ["var", _, _, inner, _] | ["typed", _, inner] | ["item", inner, _]:
            yield inner, scope
        case ["either", *parts] | ["math", _, parts]:
            yield from ((part, scope) for part in parts)
        case ["free", number, name]:
            owner = scope.module.scope(number)
            yield owner.body.variables[name], owner
        case ["call", callee, parts, *_]:
            yield from ((part, scope) for part in (callee, *parts))
            for target in check.model.targets(Call(scope, term)):
                if target.function is not None:
                    yield from ((part, target.function) for part in target.function.body.returns)
        case ["param", name]:
            names = [parameter[0] for parameter in scope.body.parameters][scope.is_method :]
            for call, arguments in check.model.callers.of(scope) if name in names else ():
                if given := arguments.find(names.index(name), name):
                    yield given.term, call.scope


def _samplers(check: Check) -> Iterator[Site]:
    told = list(check.project.calls_of(["set_epoch"]))
    for call in check.project.calls_of(["DistributedSampler"]):
        if call.scope.module.libraries & _TRAINERS or any(_tells(check, t, call) for t in told):
            continue
        for target in check.model.targets(call):
            if target.name == _SAMPLER and (doubts := _shuffles(target.arguments)) is not None:
                if not call.scope.module.having(CALLS.format("DataLoader")):
                    doubts += ("code that is out of view may call it",)
                yield Site(
                    call.scope,
                    call.span,
                    "ND205",
                    "set_epoch is never called on this sampler, so every epoch has the same order",
                    "Call sampler.set_epoch(epoch) at the start of each epoch.",
                    op="DistributedSampler",
                    doubts=doubts,
                )


def _shuffles(arguments: Arguments) -> tuple[str, ...] | None:
    dataset = arguments.find(0, "dataset")
    if dataset is not None and _EVALUATION.search(last_word(dataset.term)):
        return None  # The order of data that nothing learns from does not matter.
    given = arguments.get(3, "shuffle")
    if given is None or given.literal is True:
        return ()
    return None if given.literal is False else ("shuffle is not known here",)


def _tells(check: Check, set_epoch: Call, sampler: Call) -> bool:
    """Whether this call of ``set_epoch`` may be on that sampler."""
    makers, are_all = _makers(check, set_epoch)
    return not are_all or id(sampler.term) in makers


def _makers(check: Check, method: Call) -> tuple[list[int], bool]:
    """The identities of the calls that built a method's object, and whether those are all."""
    receiver, _ = check.model.receiver(method) or (UNKNOWN, None)
    made = [id(o.call.term) for o in receiver.options if isinstance(o, Built) and o.call]
    return made, bool(made) and receiver.closed
