"""``numlens decompile``: a function, or a printed jaxpr, as readable Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from numlens._cli.output import CLEAN, deliver, in_colour, note, output_option
from numlens._cli.targets import SETTINGS, Request, quiet, resolve, target_options, use_x64
from numlens._errors import NumlensError
from numlens._extras import require
from numlens._terminal import highlighted

if TYPE_CHECKING:
    from numlens._decompiler import Program


@click.command(context_settings=SETTINGS, short_help="A function or a printed jaxpr, as Python.")
@target_options
@click.option("--shapes", is_flag=True, help="Comment each statement with its shape.")
@click.option("--lines", is_flag=True, help="Comment each statement with the line it came from.")
@click.option("--literal", is_flag=True, help="Write one statement for each equation.")
@click.option("--name", metavar="NAME", help="What to call the function.")
@output_option
def command(request: Request, output: Path | None, **options: Any) -> int:
    """Write a JAX function, or a printed jaxpr, as readable Python.

    TARGET is file.py:name, package.module:name, a quoted lambda (with jax, jnp, lax and np in
    scope), a file that holds a printed jaxpr, or - for one on standard input.

    Each ARG is a Python literal, a .npy or .npz file, or a type such as f32[8,4] or f32[batch,4].
    Write name=ARG to pass one by keyword. For a printed jaxpr, the ARGs are the constants that
    the text leaves out; without them, these become the first parameters.

    \b
    Examples:
      numlens decompile 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens decompile model.py:loss params.npz 'f32[batch,4]' --grad -o g.py
      numlens decompile jaxpr.txt
    """
    require("jax", "numlens decompile")
    with quiet():
        program = _decompiled(request, options)
    if output is not None:
        program.save(output)
        if program.constants:
            note(f"the large constants are in {output.with_suffix('.npz')}. Keep the two together.")
        return CLEAN
    deliver(highlighted(program.source) if in_colour(None) else program.source, None)
    if program.constants:
        note(
            "this source loads its large constants from a .npz file. "
            "Use --output FILE.py to write both."
        )
    return CLEAN


def _decompiled(request: Request, options: dict[str, Any]) -> "Program":
    from numlens._decompiler import decompile
    from numlens._decompiler.load.printed import printed_text

    if (text := printed_text(request.target)) is not None:
        return _from_text(text, request, options)
    call = resolve(request, types=True)
    static: dict[str, Any] = {
        "static_argnums": call.static_argnums,
        "static_argnames": call.static_argnames,
    }
    return decompile(call.function, **static, **options)(*call.args, **call.kwargs)


def _from_text(text: str, request: Request, options: dict[str, Any]) -> "Program":
    from numlens._decompiler.load.call import read_arguments
    from numlens._decompiler.load.printed import decompile_printed
    from numlens._decompiler.load.values import Values

    if request.x64:
        use_x64()
    given, named = read_arguments(None, request.words, request.args_from, (), Values(True, note))
    if named or request.static:
        raise NumlensError("a printed jaxpr has no named or static arguments. Leave them out.")
    argnums = request.argnums if request.grad or request.argnums else None
    return decompile_printed(text, given, argnums, **options)
