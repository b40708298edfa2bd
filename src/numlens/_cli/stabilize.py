"""``numlens stabilize``: the same function or script, rewritten to be right."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from numlens._cli import running
from numlens._cli.output import (
    CLEAN,
    FAILED,
    FOUND,
    deliver_diff,
    note,
    output_file,
    output_option,
)
from numlens._cli.output_file import OutputFile
from numlens._cli.program_output import deliver_program
from numlens._cli.script_or_target import ScriptOrTargetCommand, is_script, refuse_target_options
from numlens._cli.target.options import SETTINGS, Request, quiet, resolve, target_options
from numlens._extras import require
from numlens._no_stable_form import NoStableForm
from numlens._report import render
from numlens._stabilize.thresholds import DEFAULT_SECONDS
from numlens._terminal import wants_colour

if TYPE_CHECKING:
    from numlens._stabilize.report import SourceRepair

_NOTEBOOK_ADVICE = "In a cell, use numlens.stabilize on the function."


@click.command(
    cls=ScriptOrTargetCommand,
    context_settings=SETTINGS,
    short_help="A function or a script, rewritten to be right.",
)
@target_options
@running.module_option
@click.option("--diff", is_flag=True, help="Show the repair as a change to your files.")
@click.option("--fix", is_flag=True, help="Make that change.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_SECONDS,
    metavar="SECONDS",
    help=f"End a search after this long, with what it has. The default is {DEFAULT_SECONDS:g}.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=output_file,
    metavar="FILE",
    help="Draw the error against the input, before and after, as .png, .svg or .pdf.",
)
@output_option
def command(
    request: Request,
    is_module: bool,
    diff: bool,
    fix: bool,
    timeout: float,
    plot: OutputFile | None,
    output: OutputFile | None,
) -> int:
    """Rewrite a JAX function or script so that it is right where it goes wrong.

    The repaired module goes to standard output, or with --diff the change to your own files. What
    changed, why, and the error before and after go to standard error. With --grad the function
    itself is repaired, and then differentiated.

    TARGET is file.py:name, package.module:name, a quoted lambda (with jax, jnp, lax and np in
    scope), a file that holds a printed jaxpr, or - for one on standard input. Each ARG is a Python
    literal, or a .npy or .npz file. Write name=ARG to pass one by keyword.

    Or TARGET is a script, as for explain, and the result is a diff. The script runs to its fault,
    and again with each change. Options go before it, and each ARG is the script's.

    \b
    Examples:
      numlens stabilize 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens stabilize model.py:loss params.npz x.npy --grad --diff
      numlens stabilize --fix train.py --epochs 3
      numlens stabilize 'lambda x: 1 - jnp.cos(x)' 1e-4 --plot error.png

    Exit status: 0 the source is right, 1 a fault remains, in your files or in the module, 2 could
    not do all of the job.
    """
    runs_script = is_script(request.target, is_module)
    if plot is not None and (diff or fix or runs_script):
        raise click.UsageError("--plot does not go with --diff, --fix or a script.")
    require("jax", "numlens stabilize")
    writes = fix and not diff
    if runs_script:
        return _patch_script(request, is_module, writes, timeout, output)
    try:
        if diff or fix:
            return _patch_function(request, writes, timeout, output)
        return _write_module(request, timeout, plot, output)
    except NoStableForm as refusal:
        from numlens._explain.report import FaultReport

        if refusal.explanation:
            report = FaultReport(explanation=refusal.explanation)
            print(render(report, colour=wants_colour(sys.stderr)), file=sys.stderr)
        note(str(refusal), label="error")
        return FOUND


def _write_module(
    request: Request, timeout: float, plot: OutputFile | None, output: OutputFile | None
) -> int:
    from numlens._stabilize.api import stable_program
    from numlens._stabilize.report import changes
    from numlens._stabilize.search.budget import Budget

    if plot is not None:
        require("plot", "--plot")
        from numlens._stabilize.plot import format_of

        format_of(plot.path())
    call = resolve(request)
    if output is not None:  # The search may take long, so refuse a wrong file before it.
        output.refuse_same(plot.path() if plot else None, "--plot")
    with quiet():
        program = stable_program(call, budget := Budget(timeout, note))
    text = changes(program.repairs, program.remaining, wants_colour(sys.stderr), budget.timeout)
    print(text, file=sys.stderr, flush=True)
    for remark in program.remarks:
        note(remark)
    deliver_program(program, output, request.words)
    if plot is not None and program.repairs:
        program.plot(plot.path())
    elif plot is not None:
        note(f"nothing was repaired, so {plot} was not drawn.")
    return FOUND if program.remaining else CLEAN


def _patch_function(
    request: Request, writes: bool, timeout: float, output: OutputFile | None
) -> int:
    from numlens._stabilize.api import source_repair
    from numlens._stabilize.search.budget import Budget

    call = resolve(request)
    if output is not None:
        output.path()  # Refuses an input before the search.
    with quiet():
        repair = source_repair(call, Budget(timeout, note))
    return _hand_over(repair, writes, output)


def _patch_script(
    request: Request, is_module: bool, writes: bool, timeout: float, output: OutputFile | None
) -> int:
    refuse_target_options(request)
    from numlens._launch.ranks import Ranks
    from numlens._stabilize.script.driver import repair_script

    script = running.script_of(request.target, request.words, is_module, output, _NOTEBOOK_ADVICE)
    repair, outcome, interrupted = repair_script(script, Ranks(), timeout, note)
    status = CLEAN
    if repair.repairs or repair.remaining or not outcome.errors:
        # A change is written only if the script has run with it, to its end or to another fault.
        status = _hand_over(repair, writes and not outcome.errors and not interrupted, output)
    for remark in outcome.remarks:
        note(remark)
    for error in outcome.errors:
        note(f"{script.name}: {error}", label="error")
    if interrupted:
        raise KeyboardInterrupt
    return FAILED if outcome.errors else status


def _hand_over(repair: "SourceRepair", writes: bool, output: OutputFile | None) -> int:
    """Tell of the repairs, show their diff and, with ``writes``, change the user's own files."""
    from numlens._stabilize.report import changes, whose

    files, colour = repair.changes, wants_colour(sys.stderr)
    text = changes(repair.repairs, repair.remaining, colour, repair.timeout, repair.unwritten)
    print(text, file=sys.stderr, flush=True)
    for remark in repair.remarks:
        note(remark)
    deliver_diff(files.diff(), output)
    for path in files.installed():
        note(whose(path))
    own = [path for path in files.changed if path not in files.installed()]
    if own and writes:
        note(f"changed {', '.join(files.write())}.")
    elif own:
        note("no file was changed; --fix makes this change.")
    is_left = repair.remaining or files.installed() or own and not writes
    return FOUND if is_left else CLEAN
