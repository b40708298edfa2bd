"""``numlens trace``."""

import click

from numlens._cli import running
from numlens._cli.output import output_option
from numlens._cli.output_file import OutputFile
from numlens._cli.reporting import format_option
from numlens._extras import require


@click.command(
    context_settings=running.SETTINGS,
    short_help="The operations of a run that would vary on a GPU.",
)
@running.script_arguments
@click.option(
    "--impact",
    is_flag=True,
    help="Rank the findings by how far another summation order moves the script's results. "
    "Runs the script again: twice, and once for each finding.",
)
@format_option
@output_option
def command(
    name: str,
    arguments: tuple[str, ...],
    is_module: bool,
    impact: bool,
    format: str,
    output: OutputFile | None,
) -> int:
    """Run a script, and list the operations that would vary.

    Reports each operation that really ran and would vary on CUDA or on the CPU, judged by its real
    arguments. No GPU is needed. Options go before SCRIPT; what follows it is the script's.

    \b
    Examples:
      numlens trace train.py --epochs 1
      numlens trace --impact -m mypackage.train
      torchrun --nproc-per-node 2 -m numlens trace train.py
    """
    require("torch", "numlens trace")
    from numlens._torch.torchrun import find_ranks
    from numlens._trace.command import trace_script

    script, ranks = running.script_of(name, arguments, is_module, output), find_ranks()
    output = running.output_of_rank(output, [script], ranks)
    report, interrupted = trace_script(
        script,
        ranks,
        running.progress(ranks),
        impact=impact,
        spare_stdout=running.spares_stdout(format, output),
    )
    status = running.conclude(report, ranks, format, output)
    if interrupted:
        raise KeyboardInterrupt
    return status
