"""Putting a module together: imports, constants, functions, and Ruff's formatting."""

import subprocess
import sys
from collections.abc import Iterable, Sequence

from ruff.__main__ import find_ruff_bin

from numlens._decompile.emit.comments import COLUMNS
from numlens._decompile.emit.constants import ARCHIVE
from numlens._decompile.emit.module import Module
from numlens._decompile.syntax import Code, FreeName, call, dotted, method, named
from numlens._errors import NumlensError


def assemble(module: Module, main: Sequence[str], x64: bool) -> str:
    """The unformatted source of a module that ends with the lines ``main``."""
    blocks = [_x64_switch(module) if x64 else [], *_constants(module), *module.definitions, main]
    lines = _imports(module.free_names) + [
        line for block in blocks if block for line in ("", *block)
    ]
    return "\n".join(lines) + "\n"


def _x64_switch(module: Module) -> list[str]:
    return [
        f"if not {module.text(dotted('jax.config.jax_enable_x64'))}:",
        f"    {module.text(call('jax.config.update', 'jax_enable_x64', True))}",
    ]


def _constants(module: Module) -> list[list[str]]:
    def assignments(pairs: Iterable[tuple[str, Code]], indent: str = "") -> list[str]:
        return [f"{indent}{name} = {module.text(code)}" for name, code in pairs]

    blocks = [assignments(module.constants.inline)]
    if module.constants.stored:
        path = method(call("Path", named("__file__")), "with_suffix", ".npz")
        opening = f"with {module.text(call('np.load', path))} as {ARCHIVE}:"
        blocks.append([opening, *assignments(module.constants.stored, "    ")])
    return blocks


def _imports(needs: Iterable[FreeName]) -> list[str]:
    """In isort's order: Python's own modules first, and ``import`` before ``from``."""
    statements: dict[tuple[bool, bool, str, str], list[str]] = {}
    for alias, _, source, _ in (need for need in needs if need.kind == "import"):
        module, _, name = source.partition(":")
        renamed = "" if alias == (name or module) else f" as {alias}"
        third_party = module.partition(".")[0] not in sys.stdlib_module_names
        statements.setdefault((third_party, bool(name), module, renamed), []).append(name)
    lines: list[str] = []
    for section in (False, True):
        lines += [""] if lines else []
        for (third_party, selective, module, renamed), names in sorted(statements.items()):
            if third_party == section:
                head = f"from {module} import " if selective else f"import {module}"
                lines.append(f"{head}{', '.join(sorted(names))}{renamed}")
    return lines


def formatted(source: str) -> str:
    """The source as Ruff lays it out."""
    try:
        command = [find_ruff_bin(), "format", "--isolated", f"--line-length={COLUMNS}", "-"]
        run = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    except OSError as error:
        raise NumlensError(
            f"cannot run Ruff to format the source: {error}. Reinstall it."
        ) from None
    if run.returncode:
        raise NumlensError(
            f"Ruff rejected the generated source: {run.stderr.decode(errors='replace').strip()}. "
            "This is a fault in numlens; please report it."
        )
    return run.stdout.decode()
