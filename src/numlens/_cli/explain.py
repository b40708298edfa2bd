"""``numlens explain``: where a NaN, an infinity or lost accuracy is born."""

import click

from numlens._cli import running
from numlens._cli.output import output_option
from numlens._cli.output_file import OutputFile
from numlens._cli.reporting import format_option, hand_over
from numlens._cli.script_or_target import (
    ScriptOrTargetCommand,
    is_script,
    refuse_target_options,
)
from numlens._cli.target.options import SETTINGS, Request, quiet, resolve, target_options
from numlens._extras import require, require_a_framework

_NOTEBOOK_ADVICE = "In a cell, use `with numlens.watch()`."


@click.command(
    cls=ScriptOrTargetCommand,
    context_settings=SETTINGS,
    short_help="Where a NaN or a wrong number is born.",
)
@target_options
@running.module_option
@click.option(
    "--from-step",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="For a script: let the steps before step N, from 0, run unchecked.",
)
@format_option
@output_option
def command(
    request: Request, is_module: bool, from_step: int, format: str, output: OutputFile | None
) -> int:
    """Run a script or a JAX function, and find where a NaN, an inf or lost accuracy is born.

    TARGET may be a JAX or PyTorch script, a module after -m, or a Python command on the PATH. It
    runs until a NaN or an infinity reaches its loss, its weights or other state. Options go before
    it, and each ARG is the script's.

    Or TARGET is a JAX function: file.py:name, package.module:name, a quoted lambda (with jax, jnp,
    lax and np in scope), a file that holds a printed jaxpr, or - for one on standard input. Each
    ARG is then a Python literal, or a .npy or .npz file. Write name=ARG to pass one by keyword.

    \b
    Examples:
      numlens explain train.py --epochs 3
      torchrun --nproc-per-node 2 -m numlens explain train.py
      numlens explain 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens explain model.py:loss params.npz x.npy --grad --format json

    Exit status: 0 no fault, 1 a fault, 2 could not do all of the job.
    """
    if is_script(request.target, is_module):
        return _explain_script(request, is_module, from_step, format, output)
    if from_step:
        raise click.UsageError("--from-step is for a script.")
    require("jax", "numlens explain")
    from numlens._explain.api import explain
    from numlens._explain.report import report_of

    call = resolve(request)
    with quiet():
        explanation = explain(
            call.function, static_argnums=call.static_argnums, static_argnames=call.static_argnames
        )(*call.args, **call.kwargs)
    return hand_over(report_of(explanation), format, output)


def _explain_script(
    request: Request, is_module: bool, from_step: int, format: str, output: OutputFile | None
) -> int:
    refuse_target_options(request)
    require_a_framework("numlens explain")
    from numlens._torch.torchrun import find_ranks
    from numlens._watch.command import watch_script
    from numlens._watch.outcome import report_of

    script = running.script_of(request.target, request.words, is_module, output, _NOTEBOOK_ADVICE)
    ranks = find_ranks()
    output = running.output_of_rank(output, [script], ranks)
    spare_stdout = running.spares_stdout(format, output)
    outcome, interrupted = watch_script(script, ranks, from_step, spare_stdout=spare_stdout)
    status = running.conclude(report_of(request.target, outcome), ranks, format, output)
    if interrupted:
        raise KeyboardInterrupt
    return status
