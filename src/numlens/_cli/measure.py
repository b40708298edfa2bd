"""``numlens measure``."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from numlens._cli.output import CLEAN, FAILED, FOUND, deliver, in_colour, note, output_option
from numlens._cli.output_file import OutputFile
from numlens._extras import require


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from numlens._catalog import operations

    return [name for name in operations() if name.startswith(start)]


@click.command(short_help="How much operations vary here, and the cost of the cure.")
@click.argument("names", nargs=-1, metavar="[OP]...", shell_complete=_complete)
@click.option("--all", "everything", is_flag=True, help="Measure every operation that can be.")
@click.option(
    "--from",
    "report",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    metavar="REPORT",
    help="Measure the operations in a JSON report of lint or trace; - is standard input.",
)
@click.option("--device", metavar="DEVICE", help="The default is cuda if there is one, or cpu.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64", "float16", "bfloat16"]),
    default="float32",
    metavar="DTYPE",
    help="One of float32 (the default), float64, float16, bfloat16.",
)
@click.option(
    "--runs",
    type=click.IntRange(min=2),
    default=10,
    metavar="N",
    help="Run each operation N times in each mode. The default is 10.",
)
@click.option(
    "--format",
    type=click.Choice(["text", "csv", "json"]),
    default="text",
    help="The default is text, a table.",
)
@output_option
def command(
    names: tuple[str, ...],
    everything: bool,
    report: Path | None,
    device: str | None,
    dtype: str,
    runs: int,
    format: str,
    output: OutputFile | None,
) -> int:
    """Measure how much operations vary here, and what determinism costs.

    For each operation: the number of distinct results, the share of elements that differ, the
    largest relative difference, what deterministic mode does and its cost in time, and whether all
    that agrees with the catalog.

    \b
    Examples:
      numlens measure index_add scatter_add
      numlens measure --all --format csv --output a100.csv
      numlens lint src --format json | numlens measure --from -
    """
    require("torch", "numlens measure")
    from numlens._measure import formats, selection
    from numlens._measure.command import measure_all

    if everything == bool(names or report):
        raise click.UsageError("name some operations, or give one of --all and --from.")
    chosen = selection.by_names(names) + (selection.by_report(report) if report else [])
    if output is not None:
        output.path()  # Refuses the report that was just read, before the long part.
    with _progress() as progress:
        results = measure_all(
            None if everything else chosen, device=device, dtype=dtype, runs=runs, progress=progress
        )
    deliver(formats.render(results, format, in_colour(output)), output)
    for name, message in results.errors.items():
        note(f"{name}: {message}", label="error")
    if results.errors:
        return FAILED
    return FOUND if any(map(formats.is_finding, results.measurements)) else CLEAN


@contextmanager
def _progress() -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal, and lines in a log."""
    if not sys.stderr.isatty():
        yield (
            lambda done, total, name: (
                note(f"measuring {name} ({done + 1} of {total})") if total > 1 else None
            )
        )
        return
    from rich.console import Console
    from rich.progress import Progress

    # A thread that redrew the bar would disturb the timing.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("")
        yield lambda done, total, name: bar.update(
            task, completed=done, total=total, description=f"{name:<23}", refresh=True
        )
