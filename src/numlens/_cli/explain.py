"""``numlens explain``: where a NaN, an infinity or lost accuracy is born."""

from pathlib import Path

import click

from numlens._cli.output import CLEAN, FOUND, deliver, in_colour, output_option
from numlens._cli.targets import SETTINGS, Request, quiet, resolve, target_options
from numlens._extras import require


@click.command(context_settings=SETTINGS, short_help="Where a NaN or a wrong number is born.")
@target_options
@click.option(
    "--format",
    "format",
    type=click.Choice(("text", "json")),
    default="text",
    help="The default is text.",
)
@output_option
def command(request: Request, format: str, output: Path | None) -> int:
    """Run a JAX function, and find where a NaN, an inf or lost accuracy is born.

    Only faults that reach the result are reported, root cause first.

    TARGET is file.py:name, package.module:name, a quoted lambda (with jax, jnp, lax and np in
    scope), a file that holds a printed jaxpr, or - for one on standard input.

    Each ARG is a Python literal, or a .npy or .npz file. Write name=ARG to pass one by keyword.

    \b
    Examples:
      numlens explain 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens explain model.py:loss params.npz x.npy --grad --format json
      numlens explain jaxpr.txt 100.0

    Exit status: 0 no fault, 1 a fault, 2 could not run the function.
    """
    require("jax", "numlens explain")
    from numlens._stability import explain
    from numlens._stability.display import as_text

    call = resolve(request)
    with quiet():
        explanation = explain(
            call.function, static_argnums=call.static_argnums, static_argnames=call.static_argnames
        )(*call.args, **call.kwargs)
    as_json = format == "json"
    deliver(explanation.to_json() if as_json else as_text(explanation, in_colour(output)), output)
    return FOUND if explanation.faults else CLEAN
