"""``numlens decompile``: a function, a printed jaxpr or a lowered module, as readable Python."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from numlens._cli.output import CLEAN, note, output_option
from numlens._cli.output_file import OutputFile
from numlens._cli.program_output import deliver_program
from numlens._cli.target.options import SETTINGS, Request, python_call, quiet, target_options
from numlens._errors import NumlensError
from numlens._extras import require
from numlens._phrases import few

if TYPE_CHECKING:
    from numlens._decompile import Program
    from numlens._decompile.emit.options import Options


@click.command(context_settings=SETTINGS, short_help="A function, a jaxpr or HLO, as Python.")
@target_options
@click.option("--shapes", is_flag=True, help="Comment each statement with its shape.")
@click.option("--lines", is_flag=True, help="Comment each statement with the line it came from.")
@click.option("--literal", is_flag=True, help="Write one statement for each equation.")
@click.option("--no-derivative-rules", is_flag=True, help="Leave out custom derivative rules.")
@click.option("--name", metavar="NAME", help="What to call the function.")
@output_option
def command(
    request: Request,
    output: OutputFile | None,
    name: str | None,
    shapes: bool,
    lines: bool,
    literal: bool,
    no_derivative_rules: bool,
) -> int:
    """Write a JAX function, a printed jaxpr or a lowered module as readable Python.

    TARGET is file.py:name, package.module:name, a quoted lambda (with jax, jnp, lax and np in
    scope), a file, or - for standard input. A file holds a printed jaxpr, StableHLO, HLO or a
    jax.export artifact.

    Each ARG is a Python literal, a .npy or .npz file, or a type such as f32[8,4] or f32[batch,4].
    Write name=ARG to pass one by keyword. For a file, the ARGs are the constants that its
    text leaves out; without them, these become the first parameters.

    \b
    Examples:
      numlens decompile 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens decompile model.py:loss params.npz 'f32[batch,4]' --grad -o g.py
      numlens decompile jaxpr.txt
      numlens decompile module_0001.jit_step.before_optimizations.txt
    """
    require("jax", "numlens decompile")
    from numlens._decompile.emit.options import Options

    with quiet():
        program = _decompiled(
            request,
            Options(
                name=name,
                shapes=shapes,
                lines=lines,
                literal=literal,
                derivative_rules=not no_derivative_rules,
            ),
            output,
        )
    deliver_program(program, output, request.words)
    return CLEAN


def _decompiled(request: Request, options: "Options", output: OutputFile | None) -> "Program":
    from numlens._cli.target.printed import PrintedTarget, printed_text
    from numlens._decompile import decompile

    if (text := printed_text(request.target)) is not None:
        target = PrintedTarget(text, request)
        if unknown := few(target.unknown_primitives()):
            if output is not None:
                raise NumlensError(
                    f"will not write {output}, which could not run: numlens has no definition of "
                    f"{unknown}. To read the source with that call left open, leave out --output."
                )
            note(f"numlens has no definition of {unknown}, so that call is left open.", "warning")
        return target.decompiled(options)
    call = python_call(request, types=True)
    return decompile(
        call.function,
        static_argnums=call.static_argnums,
        static_argnames=call.static_argnames,
        **asdict(options),
    )(*call.args, **call.kwargs)
