"""Telling which form a module comes in, and having it parsed."""

import re
from dataclasses import dataclass, field

import click
import jax

from numlens._errors import NumlensError
from numlens._jax.hlo.order import restore_order
from numlens._jax.hlo.parser import Form, Rejected, parse
from numlens._jax.hlo.tree import MlirModule
from numlens._jax.internals.mlir import MLIR_MAGIC, exported_signature
from numlens._source.text import decode_text

MAX_BYTES = 256 * 2**20
ELIDED = "numlens.elided"  # The target of the custom calls that stand for constants left out.

_HLO = re.compile(
    r"^[ \t]*(?:HloModule\s|(?:ENTRY\s+)?%?[\w.-]+(?: \([^\n]*)? \{\s*$)", re.MULTILINE
)
_IS_HLO = re.compile(r"^[ \t]*(?:HloModule|ENTRY)\s", re.MULTILINE)
_MLIR = re.compile(
    r'^[ \t]*(?:#loc\d* =|module\b[^\n]*\{|func\.func\s|"builtin\.module")', re.MULTILINE
)
_ENDING = re.compile(r"^(?:[ \t]*\}|#loc\d* =|#-\})[^\n]*", re.MULTILINE)
_INSTRUCTION = re.compile(r"^[ \t]*(?:ROOT )?%?([\w.-]+) = ")
_LEFT_OUT = re.compile(r"constant\(\{\.\.\.\}\)")
# A module's name, and then its next field. In a dump, the module's length comes before them.
_PROTO = re.compile(rb"(?:\n([\x80-\xff]{1,4}[\0-\x7f]))?\n.[\w.<>-]{1,127}\x12", re.DOTALL)
_LONGEST_REASON = 300


@dataclass
class ModuleSource:
    """A parsed module, and what it was parsed from."""

    module: MlirModule
    path: str
    form: str  # What to call it in a docstring.
    text: str = ""
    lines: dict[str, int] = field(default_factory=dict)  # Of the instructions of HLO text.

    @property
    def name(self) -> str:
        """That of the function which was lowered."""
        own = re.sub(r"\Ap?jit_|\.\d+\Z", "", self.module.name)
        return (self.module.exported.name if self.module.exported else own).strip("<>_")

    @property
    def dialect(self) -> str:
        return "hlo" if self.form == "HLO" else "stablehlo"


def is_module_text(text: str) -> bool:
    text = click.unstyle(text.lstrip("\ufeff"))
    return bool(_IS_HLO.search(text) or (_MLIR.search(text) and "tensor<" in text))


def is_binary_module(data: bytes) -> bool:
    """An artifact has no mark of its own, but it holds bytecode."""
    return MLIR_MAGIC in data or bool(_PROTO.match(data))


def read_source(given: str | bytes | jax.export.Exported, path: str) -> ModuleSource:
    if isinstance(given, jax.export.Exported):
        module = _parsed("mlir", given.mlir_module_serialized, path, "an exported function")
        module.exported = exported_signature(given)
        return ModuleSource(module, path, "exported function")
    if len(given) > MAX_BYTES:
        raise NumlensError(
            f"cannot read {path}: it is larger than {MAX_BYTES // 2**20} MiB. Most of that is "
            "likely weights. Lower the function with those as arguments."
        )
    if isinstance(given, bytes) and given.startswith(MLIR_MAGIC):
        return ModuleSource(_parsed("mlir", given, path, "MLIR bytecode"), path, "StableHLO")
    if isinstance(given, bytes) and (proto := _PROTO.match(given)):
        if proto[1]:
            length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(proto[1]))
            given = given[proto.end(1) :][:length]
        return ModuleSource(_parsed("proto", given, path, "an HLO proto"), path, "HLO")
    if isinstance(given, bytes) and is_binary_module(given):
        module = _parsed("artifact", given, path, "a jax.export artifact")
        return ModuleSource(module, path, "exported function")
    text = click.unstyle((given if isinstance(given, str) else decode_text(given)) or "")
    if not is_module_text(text):
        raise NumlensError(
            f"cannot read {path}: it holds no StableHLO or HLO. Give what "
            "jax.jit(f).lower(x).as_text() shows, or a serialized jax.export artifact."
        )
    return _from_text(text.replace("\r\n", "\n").replace("\xa0", " ").lstrip("\ufeff"), path)


def _from_text(text: str, path: str) -> ModuleSource:
    """What stands around the module, such as a log or a code fence, is blanked or cut."""
    is_hlo = bool(_IS_HLO.search(text))
    opening = (_HLO if is_hlo else _MLIR).search(text)
    start = opening.start() if opening else 0
    end = max((each.end() for each in _ENDING.finditer(text)), default=len(text))
    is_cut_short = text.count("{", start, end) > text.count("}", start, end)
    own = "\n" * text.count("\n", 0, start) + text[start : None if is_cut_short else end]
    if not is_hlo:
        return ModuleSource(_parsed("mlir", own, path, "StableHLO"), path, "StableHLO", text)
    own, lines = _with_names_kept(own)
    # XLA's parser would make up the numbers of a constant that a dump leaves out.
    numbers = iter(range(len(own)))
    own = _LEFT_OUT.sub(
        lambda _: f'custom-call(), custom_call_target="{ELIDED}.{next(numbers)}"', own
    )
    if hidden := re.search(r"constant\([^\n]*\.\.\.", own):
        raise NumlensError(
            f"cannot read {path}, line {own.count(chr(10), 0, hidden.start()) + 1}: a part of this "
            "constant is left out. Dump the module with --xla_dump_large_constants."
        )
    module = _parsed("hlo", own, path, "HLO")
    restore_order(module)
    return ModuleSource(module, path, "HLO", text, lines)


def _with_names_kept(text: str) -> tuple[str, dict[str, int]]:
    """The text with each instruction's name in its metadata, and the line that each stands on.

    The metadata becomes the location. An instruction that has none gets its name as that.
    """
    lines, numbers = text.split("\n"), {}
    for place, line in enumerate(lines):
        if found := _INSTRUCTION.match(line):
            numbers[found[1]] = place + 1
            if " parameter(" not in line:
                lines[place] = line.replace('op_name="', f'op_name="{found[1]} ', 1)
    return "\n".join(lines), numbers


def _parsed(form: Form, data: str | bytes, path: str, what: str) -> MlirModule:
    try:
        return parse(form, data)
    except Rejected as error:
        message = " ".join(str(error).split())
    if "flatbuffers" in message and "install" in message:
        raise NumlensError(f"cannot read {path}: an artifact needs flatbuffers. Install it.")
    place = re.search(r'(?:"-"|\s):(\d+):(\d+):|(?<=\s)(\d+):(\d+): (?=error)', message)
    where = f", line {place[1] or place[3]}, column {place[2] or place[4]}" if place else ""
    reason = (message[place.end() :] if place else message).strip().removeprefix("error: ")
    raise NumlensError(
        f"cannot read {path}{where}: it is not {what} that jaxlib can parse: "
        f"{reason[:_LONGEST_REASON].rstrip('. ')}. Give the whole module, as it was written."
    )
