"""Setting a whole module on the page: imports, constants, functions, and Ruff's formatting."""

import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from ruff.__main__ import find_ruff_bin

from numlens._decompiler.emit.comments import COLUMNS
from numlens._decompiler.emit.constants import ARCHIVE
from numlens._decompiler.emit.entry import Entry
from numlens._decompiler.emit.module import Module
from numlens._decompiler.emit.options import Options
from numlens._decompiler.emit.wrapper import Wrapper, wrapper_lines
from numlens._decompiler.read.function import Traced
from numlens._decompiler.syntax import Code, Need, call, dotted, method, named
from numlens._errors import NumlensError
from numlens._ir import Graph, all_operations

_WIDE = {np.dtype(name) for name in ("float64", "int64", "uint64", "complex128")}


@dataclass(frozen=True)
class Page:
    """A finished module, and what is needed beside its source to run it."""

    source: str
    name: str
    arrays: dict[str, np.ndarray[Any, Any]]  # The contents of its .npz file.
    keywords: dict[str, Any]  # Values for the keyword parameters that stand for Python objects.
    static: frozenset[int | str]  # The positions and names of arguments that hold static leaves.
    x64: bool
    structure: Any  # The results' true tree structure, where the module has only a stand-in.


def write_page(traced: Traced, options: Options, wrapper: Wrapper | None = None) -> Page:
    """With a ``wrapper``, that is the page's function, and the traced one stands above it."""
    x64 = _has_wide_types(traced.graph)
    with jax.enable_x64(x64 or jax.enable_x64.value):
        module = Module(options)
        entry = Entry(module, traced)
        name = module.names.claim(wrapper.name) if wrapper else entry.name
        main = entry.lines()
        if wrapper:
            main += ["", *wrapper_lines(module, wrapper, name, entry.name, entry.signature)]
        blocks = [
            _x64_switch(module) if x64 else [],
            *_constants(module),
            *module.definitions,
            main,
        ]
    lines = _imports(module.needs) + [line for block in blocks if block for line in ("", *block)]
    static = frozenset(
        key
        for place, argument in enumerate(traced.arguments or ())
        if not all(argument.traced)
        for key in (place, argument.name)
    )
    structure = traced.result if entry.results.stand_ins else None
    source = _formatted("\n".join(lines) + "\n")
    return Page(source, name, module.constants.arrays, module.keywords, static, x64, structure)


def _has_wide_types(graph: Graph) -> bool:
    dtypes = {atom.type.dtype for atom in (*graph.inputs, *graph.outputs)}
    for operation in all_operations(graph):
        dtypes.update([atom.type.dtype for atom in operation.inputs + operation.outputs])
    return not _WIDE.isdisjoint(dtypes)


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


def _imports(needs: Iterable[Need]) -> list[str]:
    """In isort's order: Python's own modules first, and ``import`` before ``from``."""
    statements: dict[tuple[bool, bool, str, str], list[str]] = {}
    for alias, _, source in (need for need in needs if need.kind == "import"):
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


def _formatted(source: str) -> str:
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
