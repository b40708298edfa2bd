"""Settings that hold for a whole program, and that make some operations repeat."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numlens._lint.rules.check import Checker
from numlens._lint.semantic.programs import ProgramSet
from numlens._lint.semantic.values import AbstractValue, External, constant
from numlens._lint.semantic.views import Occurrence, Store

_XLA_FLAG = re.compile(
    r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(?!=(?i:false|0))"
)


class _Stored(NamedTuple):
    """An attribute or an environment variable, with a test of its value."""

    name: str
    test: Callable[[AbstractValue], bool]


class _Called(NamedTuple):
    """A function, with a test of one argument."""

    name: str
    position: int | None = None
    parameter: str = ""
    test: Callable[[AbstractValue], bool] = lambda value: True


def _is_on(value: AbstractValue) -> bool:
    """One that the program's user chooses counts as on."""
    return value.literal not in (False, "0")


def _is_off(value: AbstractValue) -> bool:
    return value.literal is False


def known_text(value: AbstractValue) -> str:
    """As much of a string as is known."""
    return " ".join(str(constant.value) for constant in (value.element or value).constants)


_FULL_DETERMINISM = (
    _Called("transformers.enable_full_determinism"),
    _Called("transformers.TrainingArguments", None, "full_determinism", _is_on),
)
# For each setting, what must all be done, each in any one of its ways.
_SETTINGS: dict[str, list[list[_Stored | _Called]]] = {
    "cudnn-deterministic": [
        [
            _Stored("torch.backends.cudnn.deterministic", _is_on),
            _Stored("torch.backends.cudnn.enabled", _is_off),
            _Called("torch.backends.cudnn.flags", 3, "deterministic", _is_on),
            _Called("monai.set_determinism"),
            *_FULL_DETERMINISM,
        ]
    ],
    "math-attention": [
        [_Called(f"torch.backends.cuda.enable_{backend}_sdp", 0, "enabled", _is_off)]
        for backend in ("flash", "mem_efficient")
    ],
    "flash-deterministic": [
        [_Stored("os.environ.FLASH_ATTENTION_DETERMINISTIC", _is_on), *_FULL_DETERMINISM]
    ],
    "xla-deterministic": [
        [_Stored("os.environ.XLA_FLAGS", lambda value: bool(_XLA_FLAG.search(known_text(value))))]
    ],
}


def programs_with(checker: Checker, setting: str) -> ProgramSet:
    """The programs that make a setting."""
    programs = -1
    for ways in _SETTINGS[setting]:
        programs &= checker.programs.running_any(p for way in ways for p in _places(checker, way))
    return programs


def owners(checker: Checker, store: Store) -> list[str]:
    """The external names that the object of an assignment may have."""
    options = checker.model.value(store.owner).options
    return [option.name for option in options if isinstance(option, External)]


def _places(checker: Checker, way: _Stored | _Called) -> Iterator[Occurrence]:
    owner, _, word = way.name.rpartition(".")
    if isinstance(way, _Stored):
        for store in checker.project.stores_of(word):
            if owner in owners(checker, store) and way.test(checker.model.value(store.value)):
                yield store
        return
    for call in checker.project.calls_of([word]):
        for target in checker.model.targets(call):
            given = target.arguments.get(way.position, way.parameter) or constant(False)
            if target.name == way.name and way.test(given):
                yield call
