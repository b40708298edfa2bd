"""The decompiler's passes, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType

import jax

from numlens._decompile.emit.assemble import assemble, formatted
from numlens._decompile.emit.entry import MainFunction, MainGraph
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.options import Options
from numlens._decompile.emit.outer_jit import without_outer_jit
from numlens._decompile.emit.primitives import spell
from numlens._decompile.emit.wrapper import Wrapper, wrapper_lines
from numlens._decompile.fixed_functions import FixedFunction
from numlens._decompile.generated import GeneratedModule
from numlens._decompile.guards import Check, Prober, function_checks, guard_lines, jaxpr_checks
from numlens._decompile.rolling import rolled
from numlens._errors import NumlensError
from numlens._jax.dtypes import needs_x64
from numlens._jax.trace.traced import Traced


def generate_module(
    traced: Traced,
    options: Options,
    wrapper: Wrapper | None = None,
    unrepaired: Traced | None = None,
) -> GeneratedModule:
    """Write a traced function as a module. A ``wrapper`` follows it, and is the main function.

    If the graph has been repaired, ``unrepaired`` is what the function itself traces to.
    """
    traced.check_writable()
    x64 = needs_x64(traced.graph)
    try:
        with jax.enable_x64(x64 or jax.enable_x64.value):
            draft = _Draft(traced, options, x64, wrapper)
            # Find what the source assumes of its arguments, and check that first (guards/).
            module = draft.finished(draft.checks(unrepaired))
    except RecursionError:
        raise NumlensError(
            "the program's calls, loops and branches nest too deeply to write. "
            "Decompile an inner function."
        ) from None
    # Let Ruff lay it all out.
    return replace(module, source=formatted(module.source))


class _Draft:
    """A module whose main function has all its statements but the check of its arguments."""

    def __init__(
        self, traced: Traced, options: Options, x64: bool, wrapper: Wrapper | None = None
    ) -> None:
        self._traced, self._x64, self._wrapper = traced, x64, wrapper
        module = self._module = Module(options, spell)
        # A jit around all of it becomes a decorator.
        graph, jit = without_outer_jit(module, traced)
        # Give each argument a parameter.
        main = self._main = MainFunction(module, traced, jit)
        self._outer_name = module.names.claim(wrapper.name) if wrapper else main.name
        # Make loops and tree maps of what repeats (rolling/).
        short = None if options.literal else rolled(module, traced, graph, main.signature)
        # Simplify (simplify/), spell each operation, by an idiom where one fits (idioms/), and fold
        # steps into expressions. Then name the values, and render the statements.
        function = main.laid_out(short or MainGraph(graph, traced.returned, traced.updates))
        self._body = main.body(function)

    def checks(self, unrepaired: Traced | None) -> list[Check]:
        """What a call must have in common with the trace, for this source to be right."""
        traced, signature = self._traced, self._main.signature
        if traced.function is None:
            definitions = [line for lines in self._module.definitions for line in lines]
            return jaxpr_checks(traced.graph, signature, [*definitions, *self._body])

        def write(other: Traced) -> GeneratedModule:
            return _Draft(other, self._module.options, self._x64).unchecked()

        if unrepaired is None:
            return function_checks(Prober(traced, self.unchecked(), write), signature)
        prober = Prober(unrepaired, write(unrepaired), write, repaired=self.unchecked())
        return function_checks(prober, signature)

    def unchecked(self) -> GeneratedModule:
        return self._assembled(self._main.name, self._main.lines(self._body))

    def finished(self, checks: Sequence[Check]) -> GeneratedModule:
        """The module with the checks and any wrapper, not yet formatted."""
        module, main, name = self._module, self._main, self._outer_name
        lines = main.lines([*guard_lines(module, checks), *self._body])
        if self._wrapper:
            lines += ["", *wrapper_lines(module, self._wrapper, name, main.name, main.signature)]
        checked = {check.subject for check in checks}
        functions = tuple(
            FixedFunction(position, self._traced.arguments[position].name, path, value)
            for (position, path), value, code, *_ in main.signature.static_leaves
            if isinstance(value, FunctionType) and code in checked
        )
        return replace(self._assembled(name, lines), fixed_functions=functions)

    def _assembled(self, name: str, lines: Sequence[str]) -> GeneratedModule:
        """Add the imports, the constants and the other functions to the main one's lines."""
        module, main = self._module, self._main
        return GeneratedModule(
            assemble(module, lines, self._x64),
            name,
            module.constants.arrays,
            module.keywords,
            main.unconverted_arguments(),
            self._x64,
            self._traced.result if main.results.stand_ins else None,
        )
