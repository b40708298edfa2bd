"""``numlens lint``: non-determinism, read from source."""

import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from numlens._catalog.report import FindingReport
from numlens._cli.output import (
    CLEAN,
    FAILED,
    FOUND,
    deliver,
    deliver_diff,
    in_colour,
    note,
    output_option,
)
from numlens._cli.output_file import OutputFile
from numlens._cli.reporting import format_option, hand_over, status, tell
from numlens._collector import collector_paused
from numlens._files import write_files
from numlens._phrases import counted
from numlens._source import Workspace
from numlens._terminal import WIDTH

if TYPE_CHECKING:
    from numlens._lint.run import Run

_SECONDS_BEFORE_PROGRESS = 1.0  # A shorter run needs no sign of life.
_SECONDS_BETWEEN_UPDATES = 0.1


def _complete_codes(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from numlens._catalog import rules

    earlier, comma, last = start.rpartition(",")
    return [earlier + comma + code for code in rules() if code.startswith(last.upper())]


def _codes_option(name: str, help: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return click.option(
        name, metavar="CODES", multiple=True, shell_complete=_complete_codes, help=help
    )


@click.command(short_help="What can vary, read from the source.")
@click.argument(
    "paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False, allow_dash=True)
)
@click.option(
    "--torch-version",
    metavar="X.Y",
    help="Judge by this release. The default is the project's pin, or else the installed one.",
)
@click.option(
    "--device",
    type=click.Choice(["any", "cpu", "cuda", "rocm", "mps"]),
    help="Report only what varies on this device. any is cpu and cuda.",
)
@click.option(
    "--deterministic",
    type=click.Choice(["on", "warn", "off"]),
    help="Take all the code to run in this deterministic mode.",
)
@_codes_option("--select", "Report only these codes or prefixes, such as ND1,ND201.")
@_codes_option("--ignore", "Leave out these codes or prefixes.")
@click.option(
    "--exclude",
    metavar="PATTERN",
    multiple=True,
    help="Pass over paths that match, as in .gitignore. May be repeated.",
)
@click.option("--tracked", is_flag=True, help="In folders, take only the files that git tracks.")
@click.option(
    "--min-confidence",
    type=click.Choice(["possible", "certain"]),
    help="With certain, leave out what is only possible.",
)
@click.option(
    "--baseline",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Leave out the findings that FILE accepts.",
)
@click.option("--update-baseline", is_flag=True, help="Accept today's findings into the baseline.")
@click.option("--fix", is_flag=True, help="Make the safe fixes, and report what remains.")
@click.option("--diff", is_flag=True, help="Show the safe fixes, and change nothing.")
@format_option
@output_option
@click.option("--statistics", is_flag=True, help="Count the findings of each rule.")
@click.option("--stdin-filename", metavar="NAME", help="The name of the source that - reads.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "--verbose",
    "-v",
    is_flag=True,
    help="Show each finding in full, and say what was skipped, cached and silenced.",
)
def command(
    paths: tuple[str, ...],
    update_baseline: bool,
    fix: bool,
    diff: bool,
    output: OutputFile | None,
    stdin_filename: str | None,
    **options: object,
) -> int:
    """Find what makes two runs differ, in Python files, notebooks and folders.

    The default PATH is the current folder; - is standard input. The code is
    read, and never imported or run. [tool.numlens] in pyproject.toml sets the
    options for a project, and # numlens: ignore[ND101] silences a line.

    \b
    Examples:
      numlens lint src/
      numlens lint --torch-version 2.1 --device cuda train.py
      numlens lint --baseline numlens-baseline.json --update-baseline
    """
    from numlens._lint import config
    from numlens._lint.run import Run
    from numlens._source.reading import LARGEST_NOTEBOOK

    piped = {}
    if "-" in paths or (stdin_filename and not paths):
        name = config.shown_path(stdin_filename) if stdin_filename else "-"
        piped[name] = sys.stdin.buffer.read(LARGEST_NOTEBOOK + 1)
    names = [path for path in paths if path != "-"] or ([] if piped else ["."])
    chosen = config.load([*names, *piped], _given(options))
    _refuse_clashes(update_baseline, fix, diff, bool(piped), chosen.baseline)

    def start() -> Run:
        with collector_paused():
            run = Run(names, chosen, Workspace(piped), progress=_progress(), may_spawn=True)
            gc.freeze()  # The process is about to end, so to free the model would only delay that.
        return run

    run = start()
    if output is not None:
        output.path()  # Refuses a file that was linted, before --fix changes any.
    if update_baseline and chosen.baseline is not None:
        return _update_baseline(run, chosen.baseline)
    if diff:
        return _show_diff(run, output)
    return _report(start() if fix and _fix(run) else run, output)


def _given(options: dict[str, object]) -> dict[str, object]:
    """The options that were typed, by their keys in ``[tool.numlens]``."""
    source = click.get_current_context().get_parameter_source
    typed = [name for name in options if source(name) is not ParameterSource.DEFAULT]
    return {name.replace("_", "-"): options[name] for name in typed}


def _refuse_clashes(update: bool, fix: bool, diff: bool, piped: bool, baseline: str | None) -> None:
    if update and (fix or diff):
        raise click.UsageError("--update-baseline does not go with --fix or --diff.")
    if update and baseline is None:
        raise click.UsageError("--update-baseline needs --baseline FILE, or that setting.")
    if fix and piped and not diff:
        raise click.UsageError("--fix cannot write to standard input. Use --diff.")


def _progress() -> Callable[[int, int], None] | None:
    if not sys.stderr.isatty():
        return None
    due = time.monotonic() + _SECONDS_BEFORE_PROGRESS
    shown = False

    def show(done: int, total: int) -> None:
        nonlocal due, shown
        if done < total and time.monotonic() > due:
            due, shown = time.monotonic() + _SECONDS_BETWEEN_UPDATES, True
            print(f"\rreading file {done:,} of {total:,}", end="", file=sys.stderr, flush=True)
        elif done == total and shown:
            print(f"\r{' ' * (WIDTH // 2)}\r", end="", file=sys.stderr, flush=True)

    return show


def _report(run: "Run", output: OutputFile | None) -> int:
    report, format = run.report(), run.settings.format
    if run.settings.statistics:
        from numlens._lint import statistics

        deliver(statistics.render(report, format, in_colour(output)), output)
        tell(report)
    else:
        hand_over(report, format, output)
    if format not in ("text", "concise") or run.settings.verbose:
        note(f"judged for torch {report.torch_version}.")
    elif fixable := run.fixable(report.findings):
        note(f"--fix would mend {counted(len(fixable), 'finding')}; --diff shows how.")
    return status(report)


def _update_baseline(run: "Run", path: str) -> int:
    run.accept_all(path)
    errors = run.report().errors
    tell(FindingReport(command="lint", errors=errors))
    note(f"{path} now accepts the {counted(len(run.selected), 'finding')} in these files.")
    return FAILED if errors else CLEAN


def _show_diff(run: "Run", output: OutputFile | None) -> int:
    report = run.report()
    text = "".join(file.diff() for file in run.fixed(report.findings))
    deliver_diff(text, output)
    tell(report)
    fixable = len(run.fixable(report.findings))
    note(f"--fix would mend {fixable:,} of {counted(len(report.findings), 'finding')}.")
    return FAILED if report.errors else FOUND if text else CLEAN


def _fix(run: "Run") -> bool:
    findings = run.fixable(run.report().findings)
    files = run.fixed(findings)
    write_files({Path(file.path): file.data for file in files})
    note(f"fixed {counted(len(findings), 'finding')} in {counted(len(files), 'file')}.")
    return bool(files)
