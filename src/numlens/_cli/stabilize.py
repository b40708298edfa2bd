"""``numlens stabilize``: the same function, rewritten to be right."""

import sys
from pathlib import Path

import click

from numlens._cli.output import CLEAN, FOUND, deliver, in_colour, note, output_option
from numlens._cli.targets import SETTINGS, Request, quiet, resolve, target_options
from numlens._errors import NoStableForm
from numlens._extras import require
from numlens._terminal import highlighted, wants_colour


@click.command(context_settings=SETTINGS, short_help="A function, rewritten to be right.")
@target_options
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Draw the error against the input, before and after, as .png, .svg or .pdf.",
)
@output_option
def command(request: Request, plot: Path | None, output: Path | None) -> int:
    """Rewrite a JAX function so that it is right at arguments where it goes wrong.

    The source goes to standard output. What changed, why, and the error before and after go to
    standard error. With --grad the function itself is repaired, and then differentiated.

    TARGET is file.py:name, package.module:name, a quoted lambda (with jax, jnp, lax and np in
    scope), a file that holds a printed jaxpr, or - for one on standard input.

    Each ARG is a Python literal, or a .npy or .npz file. Write name=ARG to pass one by keyword.

    \b
    Examples:
      numlens stabilize 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens stabilize model.py:loss params.npz x.npy --grad -o stable.py
      numlens stabilize 'lambda x: 1 - jnp.cos(x)' 1e-4 --plot error.png

    Exit status: 0 the source is right, 1 a fault remains or there is no stable form, 2 could not
    run the function.
    """
    require("jax", "numlens stabilize")
    from numlens._stability import stabilize
    from numlens._stability.display import as_text, changes

    if plot is not None:
        require("plot", "--plot")
        from numlens._stability.plot import format_of

        format_of(plot)
    call, colour = resolve(request), wants_colour(sys.stderr)
    try:
        with quiet():
            program = stabilize(
                call.function,
                static_argnums=call.static_argnums,
                static_argnames=call.static_argnames,
            )(*call.args, **call.kwargs)
    except NoStableForm as refusal:
        if refusal.explanation:
            print(as_text(refusal.explanation, colour), file=sys.stderr)
        note(str(refusal), label="error")
        return FOUND
    print(changes(program.repairs, program.remaining, colour), file=sys.stderr, flush=True)
    if output is not None:
        program.save(output)
    else:
        deliver(highlighted(program.source) if in_colour(None) else program.source, None)
    if program.constants:
        note("this source loads its large constants from a .npz file, which --output writes too.")
    if plot is not None and program.repairs:
        program.plot(plot)
    elif plot is not None:
        note(f"nothing was repaired, so {plot} was not drawn.")
    return FOUND if program.remaining else CLEAN
