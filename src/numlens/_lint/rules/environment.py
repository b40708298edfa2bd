"""ND303, ND304: environment variables that are set too late, wrongly, or not at all."""

from collections.abc import Iterator

from numlens import _catalog
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.settings import known_text
from numlens._lint.semantic.tensors import device_of
from numlens._lint.semantic.views import CallSite, Store

HASH_SEED, WORKSPACE, XLA_FLAGS = "PYTHONHASHSEED", "CUBLAS_WORKSPACE_CONFIG", "XLA_FLAGS"

_WORKSPACES = (":4096:8", ":16:8")
# These set CUBLAS_WORKSPACE_CONFIG as they turn deterministic mode on.
_SETS_WORKSPACE = (
    "lightning.Trainer",
    "transformers.enable_full_determinism",
    "transformers.Trainer",
)
_RESTARTS = ("execv", "execve", "execvp", "execl", "execvpe", "Popen", "spawn")


def check(checker: Checker) -> Iterator[Violation]:
    yield from _late_hash_seed(checker)
    if needs_workspace(checker):
        yield from _late_variable(checker, WORKSPACE)
    yield from _late_variable(checker, XLA_FLAGS)
    if needs_workspace(checker):
        yield from _workspace(checker)


def assignments(checker: Checker, variable: str) -> list[Store]:
    """The places where the program sets an environment variable."""
    return [store for store in checker.project.stores_of(variable) if store.is_on_environment]


def needs_workspace(checker: Checker) -> bool:
    """Whether deterministic mode raises unless CUBLAS_WORKSPACE_CONFIG is set."""
    entries = [entry for entry in _catalog.operations().values() if entry.code == "ND304"]
    rows = [entry.at(checker.version) for entry in entries]
    return "cuda" in checker.devices and any(row and row.mode == "raises" for row in rows)


def _late_hash_seed(checker: Checker) -> Iterator[Violation]:
    for store in assignments(checker, HASH_SEED):
        if not any(map(store.scope.calls_of, _RESTARTS)):
            yield Violation(
                store,
                "ND303",
                "Python has already read PYTHONHASHSEED, so this process keeps its own hashes",
                "Set it in the shell that starts the program, and sort sets before using them.",
                op=HASH_SEED,
            )


def _late_variable(checker: Checker, variable: str) -> Iterator[Violation]:
    """The assignments that come after a use of the device in their own scope."""
    starts = _starts_jax if variable == XLA_FLAGS else _starts_cuda
    for store in assignments(checker, variable):
        earlier = [call for call in store.scope.calls() if call.end <= store.start]
        earlier.sort(key=lambda call: (call.start, call.end))
        if start := next((call for call in earlier if starts(checker, call)), None):
            yield Violation(
                store,
                "ND303",
                f"{variable} is set after the device has been used, when it may have been read",
                "Set it at the top of the program, or in the shell that starts it.",
                op=variable,
                doubts=() if variable == XLA_FLAGS else ("it is read at the first computation",),
                notes=(start.note("the device is used here"),),
            )


def _starts_jax(checker: Checker, call: CallSite) -> bool:
    names = [target.name for target in checker.model.targets(call)]
    return any(name.startswith(("jax.numpy.", "jax.random.", "jax.device")) for name in names)


def _starts_cuda(checker: Checker, call: CallSite) -> bool:
    if call.word == "to":
        return device_of(checker.model.arguments(call).at(0, "device")) == "cuda"
    value = checker.model.value(call.result)
    return call.word == "cuda" or (value.kind == "tensor" and value.device == "cuda")


def _workspace(checker: Checker) -> Iterator[Violation]:
    cure = 'Set os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8" before CUDA starts.'
    stores = assignments(checker, WORKSPACE)
    for store in stores:
        value = checker.model.value(store.value)
        if isinstance(value.literal, str) and (text := known_text(value)) not in _WORKSPACES:
            message = f"deterministic mode accepts only :4096:8 or :16:8 here, not {text}"
            yield Violation(store, "ND304", message, cure, devices=("cuda",))
    switches = [switch for switch in checker.modes.switches if switch.state]
    setters = [switch.call for switch in switches if switch.name in _SETS_WORKSPACE]
    programs = checker.programs
    settled = programs.running_any([*stores, *setters])
    beside = {each.scope for each in (*stores, *setters)}
    for switch in switches:
        lacking = programs.responsible(switch.call) & ~settled
        if lacking and switch.call.scope not in beside:
            settled |= lacking
            yield Violation(
                switch.call,
                "ND304",
                "up to PyTorch 2.9, this mode refuses matrix products without "
                "CUBLAS_WORKSPACE_CONFIG",
                cure,
                op=WORKSPACE,
                doubts=("it may be set in the shell that starts the program",),
                devices=("cuda",),
                mode="raises",
            )
