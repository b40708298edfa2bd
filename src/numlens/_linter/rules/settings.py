"""ND301 to ND304: settings that make runs differ, or that do not do what they were meant to."""

from collections.abc import Iterator

from numlens._catalog import operations
from numlens._linter.rules.check import Check, Edit, Site, where_set
from numlens._linter.rules.environment import Assignment, assignments
from numlens._linter.semantic.project import Call, Scope
from numlens._linter.semantic.tensors import device_of
from numlens._linter.semantic.values import External, Value
from numlens._linter.summary.terms import LIBRARY_STORES, STORES, Span, last_word, origin

_CUDNN = "torch.backends.cudnn"
_CUDNN_SETTINGS = ("deterministic", "benchmark", "enabled", "allow_tf32", "benchmark_limit")
_FUNCTIONS = (
    *[f"torch.{name}" for name in ("use_deterministic_algorithms", "set_deterministic_debug_mode")],
    *["torch.manual_seed", "torch.cuda.manual_seed", "torch.cuda.manual_seed_all"],
    *["numpy.random.seed", "random.seed"],
)
_VARIABLES = ("CUBLAS_WORKSPACE_CONFIG", "PYTHONHASHSEED", "XLA_FLAGS")
_WORKSPACES = (":4096:8", ":16:8")
# These set CUBLAS_WORKSPACE_CONFIG as they turn deterministic mode on.
_SETS_WORKSPACE = ("lightning.Trainer", "transformers.enable_full_determinism")
_RESTARTS = ("execv", "execve", "execvp", "execl", "execvpe", "Popen", "spawn")


def check(check: Check) -> Iterator[Site]:
    for scope in check.project.having(LIBRARY_STORES):
        for name in scope.body.stores:
            yield from _stores(check, scope, name)
    yield from _trainer_benchmarks(check)
    yield from _late_variables(check)
    yield from _workspace(check)


def cudnn_is_deterministic(check: Check) -> bool:
    """Whether any code sets ``cudnn.deterministic``. That is a choice made for the program."""
    return any(
        _CUDNN in _owners(check.model.value(owner, scope))
        and check.model.value(term, scope).literal is not False
        for scope in check.project.having(STORES.format("deterministic"))
        for owner, term, *_ in scope.body.stores["deterministic"]
    )


def _owners(value: Value) -> list[str]:
    return [option.name for option in value.options if isinstance(option, External)]


def _stores(check: Check, scope: Scope, name: str) -> Iterator[Site]:
    for owner, term, target, source, _ in scope.body.stores[name]:
        if origin(owner)[0] != "name":
            continue
        span = (*target[:2], *max(target[2:], source[2:]))
        for module in _owners(check.model.value(owner, scope))[:1]:
            value = check.model.value(term, scope)
            if (module, name) == (_CUDNN, "benchmark"):
                fix = (
                    (Edit(source, "False"),) if term == ("const", True) and source != target else ()
                )
                yield from _benchmark(check, scope, span, value, fix)
            elif f"{module}.{name}" in _FUNCTIONS:
                is_wrapped = origin(term)[0] == "call" and value.kind != "number"
                if value.kind != "object" and not is_wrapped:  # Those are deliberate patches.
                    yield _assigned_function(scope, span, name, target, source, value)
            elif meant := _meant(module, name):
                yield _misspelt(scope, span, f"{module}.{name}", meant, target, value)


def _benchmark(
    check: Check, scope: Scope, span: Span, value: Value, fix: tuple[Edit, ...]
) -> Iterator[Site]:
    on = [constant for constant in value.constants if constant.value]
    if "cuda" in check.devices and on:
        yield Site(
            scope,
            span,
            "ND301",
            "cudnn.benchmark picks convolution algorithms by timing, which differs between runs",
            "Set it to False where runs must agree.",
            op="cudnn.benchmark",
            doubts=() if value.literal is not ... else ("it may also have another value",),
            devices=("cuda",),
            mode="unaffected",
            notes=where_set(on[0], "the value", scope, span),
            fix=fix,
        )


def _trainer_benchmarks(check: Check) -> Iterator[Site]:
    for call in check.project.calls_of(["Trainer", "flags"]):
        for target in check.model.targets(call):
            if target.name in ("lightning.Trainer", f"{_CUDNN}.flags"):
                value = target.arguments.at(None, "benchmark")
                yield from _benchmark(check, call.scope, call.span, value, ())


def _assigned_function(
    scope: Scope, span: Span, name: str, target: Span, source: Span, value: Value
) -> Site:
    between = (*target[2:], *source[:2])
    is_simple = source != target and target[2] == source[0] and value.kind in ("number", "str")
    return Site(
        scope,
        span,
        "ND302",
        f"{name} is a function: assigning to it sets nothing, and hides the function",
        f"Call it: {name}(...).",
        op=name,
        fix=(Edit(between, "("), Edit((*source[2:], *source[2:]), ")")) if is_simple else (),
    )


def _meant(module: str, name: str) -> str | None:
    """The setting that a name which does not exist was meant to be."""
    from difflib import get_close_matches

    known: tuple[str, ...]
    if module == "os.environ":
        known, prefix = _VARIABLES, "os.environ."
    elif module in ("torch.backends.cuda", "torch.backends", "torch.cuda", "torch", _CUDNN):
        known, prefix = _CUDNN_SETTINGS if module == _CUDNN else _CUDNN_SETTINGS[:2], f"{_CUDNN}."
    else:
        return None
    candidates = {candidate.lower(): prefix + candidate for candidate in known}
    if module == "torch":
        candidates |= {name.partition(".")[2]: name for name in _FUNCTIONS[:3]}
        candidates["set_deterministic"] = _FUNCTIONS[0]
    close = get_close_matches(name.lower(), candidates, 1, 0.8)
    return candidates[close[0]] if close and candidates[close[0]] != f"{module}.{name}" else None


def _misspelt(scope: Scope, span: Span, wrong: str, meant: str, target: Span, value: Value) -> Site:
    (module, _, name), word = wrong.rpartition("."), meant.rpartition(".")[2]
    if module == "os.environ":
        message, cure = f"nothing reads the variable {name}", f"Set {word}."
    else:
        message = f"{wrong} is not a setting, so this line changes nothing"
        cure = f"Call {meant}(...)." if meant in _FUNCTIONS else f"Set {meant}."
    helps = word == "deterministic" or (word == "benchmark" and value.literal is False)
    last = (target[2], target[3] - len(name), *target[2:])
    fix = (Edit(last, word),) if module == _CUDNN and helps else ()
    return Site(scope, span, "ND302", message, cure, op=name, fix=fix)


def _late_variables(check: Check) -> Iterator[Site]:
    for assignment in assignments(check, "PYTHONHASHSEED"):
        if not any(word in assignment.scope.body.calls for word in _RESTARTS):
            yield Site(
                assignment.scope,
                assignment.span,
                "ND303",
                "Python has already read PYTHONHASHSEED, so this process keeps its own hashes",
                "Set it in the shell that starts the program, and sort sets before using them.",
                op="PYTHONHASHSEED",
            )
    for variable in ("CUBLAS_WORKSPACE_CONFIG", "XLA_FLAGS"):
        for assignment in assignments(check, variable):
            if start := _started_before(check, assignment, variable):
                yield Site(
                    assignment.scope,
                    assignment.span,
                    "ND303",
                    f"{variable} is set after the device has been used, when it may have been read",
                    "Set it at the top of the program, or in the shell that starts it.",
                    op=variable,
                    doubts=("it is read at the first computation",) * (variable != "XLA_FLAGS"),
                    notes=(start.scope.module.note(start.span[0], "the device is used here"),),
                )


def _started_before(check: Check, assignment: Assignment, variable: str) -> Call | None:
    """The first use of the device that comes before the assignment, in its own scope."""
    if variable != "XLA_FLAGS" and not _needs_workspace(check):
        return None
    starts = _starts_jax if variable == "XLA_FLAGS" else _starts_cuda
    earlier = [call for call in assignment.scope.calls() if call.span[2:] <= assignment.span[:2]]
    return next((c for c in sorted(earlier, key=lambda c: c.span) if starts(check, c)), None)


def _starts_jax(check: Check, call: Call) -> bool:
    names = [target.name for target in check.model.targets(call)]
    return any(name.startswith(("jax.numpy.", "jax.random.", "jax.device")) for name in names)


def _starts_cuda(check: Check, call: Call) -> bool:
    word, value = last_word(call.term[1]), check.model.value(call.term, call.scope)
    if word == "to":
        return device_of(check.model.arguments(call).at(0, "device")) == "cuda"
    return word == "cuda" or (value.kind == "tensor" and value.device == "cuda")


def _needs_workspace(check: Check) -> bool:
    behaviour = operations()["cublas"].at(check.version)
    return behaviour is not None and behaviour.mode == "raises" and "cuda" in check.devices


def _workspace(check: Check) -> Iterator[Site]:
    if not _needs_workspace(check):
        return
    cure = 'Set os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8" before CUDA starts.'
    given = list(assignments(check, "CUBLAS_WORKSPACE_CONFIG"))
    switches = [switch for switch in check.modes.switches if switch.state]
    for wrong in given:
        if isinstance(wrong.value.literal, str) and wrong.text not in _WORKSPACES:
            message = f"deterministic mode accepts only :4096:8 or :16:8 here, not {wrong.text}"
            yield Site(wrong.scope, wrong.span, "ND304", message, cure, devices=("cuda",))
    if given or any(switch.name in _SETS_WORKSPACE for switch in switches):
        return
    for switch in switches[:1]:
        yield Site(
            switch.call.scope,
            switch.call.span,
            "ND304",
            "up to PyTorch 2.9, this mode refuses matrix products without CUBLAS_WORKSPACE_CONFIG",
            cure,
            op="CUBLAS_WORKSPACE_CONFIG",
            doubts=("it may be set in the shell that starts the program",),
            devices=("cuda",),
            mode="raises",
        )
