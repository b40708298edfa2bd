"""ND301, ND302: settings that make runs differ, or that do not do what they were meant to."""

from collections.abc import Callable, Iterator

from numlens._lint.rules import environment
from numlens._lint.rules.check import Checker, Violation, where_set
from numlens._lint.rules.settings import owners
from numlens._lint.semantic.values import AbstractValue
from numlens._lint.semantic.views import Occurrence, Store
from numlens._phrases import closest
from numlens._source import Edit, Fix

_CUDNN = "torch.backends.cudnn"
_REPEATABLE = {"deterministic": True, "benchmark": False}
_CUDNN_SETTINGS = (*_REPEATABLE, "enabled", "allow_tf32", "benchmark_limit")
_LEAST_SIMILARITY = 0.8  # A slip of a letter or two. Any less would match real settings.


def _is_seed(value: object) -> bool:
    """Whether every generator takes it. NumPy's has the narrowest range."""
    return type(value) is int and 0 <= value < 2**32


# Functions that people assign to by mistake, each with a test of the arguments that it accepts.
_MODE_FUNCTIONS: dict[str, Callable[[object], bool]] = {
    "torch.use_deterministic_algorithms": lambda value: type(value) is bool,
    "torch.set_deterministic_debug_mode": lambda value: (
        type(value) in (int, str) and value in (0, 1, 2, "default", "warn", "error")
    ),
}
_FUNCTIONS = _MODE_FUNCTIONS | dict.fromkeys(
    ["torch.manual_seed", "torch.cuda.manual_seed", "torch.cuda.manual_seed_all"]
    + ["numpy.random.seed", "random.seed"],
    _is_seed,
)


def _by_last_word(*names: str) -> dict[str, str]:
    return {name.rpartition(".")[2].lower(): name for name in names}


_NEAR_CUDNN = _by_last_word(*(f"{_CUDNN}.{name}" for name in _REPEATABLE))
_VARIABLES = (environment.WORKSPACE, environment.HASH_SEED, environment.XLA_FLAGS)
_SIMILAR_VARIABLES = (  # Real ones, which look like slips.
    *("HIPBLAS_WORKSPACE_CONFIG", "ROCBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE"),
    "TF_XLA_FLAGS",
)
# For each module, what an assignment to it may have been meant to set, by the word to compare.
_MEANT = {
    "os.environ": _by_last_word(*(f"os.environ.{name}" for name in _VARIABLES)),
    _CUDNN: _by_last_word(*(f"{_CUDNN}.{name}" for name in _CUDNN_SETTINGS)),
    **dict.fromkeys(["torch.backends.cuda", "torch.backends", "torch.cuda"], _NEAR_CUDNN),
    "torch": _NEAR_CUDNN
    | _by_last_word(*_MODE_FUNCTIONS, "torch.manual_seed")
    | {"set_deterministic": "torch.use_deterministic_algorithms"},
}


def check(checker: Checker) -> Iterator[Violation]:
    for store in checker.project.stores_on_imports():
        for module in owners(checker, store)[:1]:
            yield from _store(checker, store, module)
    for call in checker.project.judged_calls_of(["Trainer", "flags"]):
        for target in checker.model.targets(call):
            if target.name in ("lightning.Trainer", f"{_CUDNN}.flags"):
                yield from _benchmark(checker, call, target.arguments.at(None, "benchmark"), None)


def _store(checker: Checker, store: Store, module: str) -> Iterator[Violation]:
    name, value = f"{module}.{store.name}", checker.model.value(store.value)
    if name == f"{_CUDNN}.benchmark":
        fix = None
        if store.value_location and store.value.is_written_as(True):
            fix = Fix("Set it to False", (Edit(store.value_location, "False"),))
        yield from _benchmark(checker, store, value, fix)
    elif name in _FUNCTIONS:
        is_wrapped = store.value.is_call_result and value.kind != "number"
        if value.kind != "object" and not is_wrapped:  # Those are deliberate patches.
            yield _assigned_function(checker, store, name, value)
    elif module in _MEANT and store.name not in _SIMILAR_VARIABLES:
        word = closest(store.name.lower(), _MEANT[module], _LEAST_SIMILARITY)
        if word and (meant := _MEANT[module][word]) != name:
            yield _misspelt(checker, store, module, meant, value)


def _benchmark(
    checker: Checker, at: Occurrence, value: AbstractValue, fix: Fix | None
) -> Iterator[Violation]:
    on = [constant for constant in value.constants if constant.value]
    if checker.cuda_devices and on:
        yield Violation(
            at,
            "ND301",
            "cudnn.benchmark picks convolution algorithms by timing, which differs between runs",
            "Set it to False where runs must agree.",
            op="cudnn.benchmark",
            doubts=() if value.literal is not ... else ("it may also have another value",),
            devices=checker.cuda_devices,
            mode="unaffected",
            notes=where_set(on[0], "the value", at),
            fix=fix,
        )


def _assigned_function(
    checker: Checker, store: Store, function: str, value: AbstractValue
) -> Violation:
    given = [constant.value for constant in value.constants]
    enables_mode = function in _MODE_FUNCTIONS and any(given)
    is_accepted = value.closed and bool(given) and all(map(_FUNCTIONS[function], given))
    would_raise = enables_mode and _lacks_workspace(checker)
    is_shadowed = checker.project.shadows(function.partition(".")[0])
    is_safe = is_accepted and not (would_raise or is_shadowed or _is_read(checker, store))
    return Violation(
        store,
        "ND302",
        f"{store.name} is a function: assigning to it sets nothing, and hides the function",
        f"Call it: {store.name}(...).",
        op=store.name,
        fix=_as_a_call(store) if is_safe else None,
        fix_enables_mode=enables_mode,
    )


def _lacks_workspace(checker: Checker) -> bool:
    is_set = environment.assignments(checker, environment.WORKSPACE)
    return environment.needs_workspace(checker) and not is_set


def _as_a_call(store: Store) -> Fix | None:
    """The fix from ``f = value`` to ``f(value)``, if the value starts on the target's line."""
    target, value = store.target_location, store.value_location
    if value is None or target.end_line != value.line:
        return None
    equals_sign = target.after()._replace(end_column=value.column)
    return Fix(f"Call {store.name}", (Edit(equals_sign, "("), Edit(value.after(), ")")))


def _is_read(checker: Checker, store: Store) -> bool:
    """Whether some code may read the attribute, and so rely on the value that was assigned."""
    return checker.project.is_mentioned(store.name)


def _misspelt(
    checker: Checker, store: Store, module: str, meant: str, value: AbstractValue
) -> Violation:
    word = meant.rpartition(".")[2]
    if module == "os.environ":
        message, cure = f"nothing reads the variable {store.name}", f"Set {word}."
    else:
        message = f"{module}.{store.name} is not a setting, so this line changes nothing"
        cure = f"Call {meant}(...)." if meant in _FUNCTIONS else f"Set {meant}."
    is_wanted = word in _REPEATABLE and value.literal is _REPEATABLE[word]
    fix = None
    if module == _CUDNN and is_wanted and not _is_read(checker, store):
        end = store.target_location.after()
        attribute = end._replace(column=end.column - len(store.name))
        fix = Fix(f"Set {word}", (Edit(attribute, word),))
    return Violation(store, "ND302", message, cure, op=store.name, fix=fix)
