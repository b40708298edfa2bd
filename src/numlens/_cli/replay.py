"""``numlens replay``."""

from pathlib import Path

import click

from numlens._cli import running
from numlens._cli.output import output_option
from numlens._cli.output_file import OutputFile
from numlens._cli.pin_options import pin_flag, pin_options, pins_if_asked
from numlens._cli.reporting import format_option
from numlens._extras import require

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(
    context_settings=running.SETTINGS, short_help="The lines at which two runs of one script part."
)
@running.script_arguments
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run the script up to N times. The default is 2, or 1 with --save or --against.",
)
@click.option(
    "--max-ops",
    type=click.IntRange(min=1, max=1 << 62),
    metavar="N",
    help="Stop each run after N operations.",
)
@click.option("--save", type=_FILE, metavar="FILE", help="Keep the first run's recording in FILE.")
@click.option("--against", type=_FILE, metavar="FILE", help="Compare with a saved recording.")
@click.option(
    "--results",
    "by_results",
    is_flag=True,
    help="Fail only if the weights or a saved file differ. Other differences are still listed.",
)
@click.option(
    "--find-pins",
    "finds_pins",
    is_flag=True,
    help="Find which pins the script needs, and the lines to add for them. Takes up to nine runs.",
)
@pin_flag
@pin_options
@format_option
@output_option
def command(
    name: str,
    arguments: tuple[str, ...],
    is_module: bool,
    runs: int | None,
    max_ops: int | None,
    save: Path | None,
    against: Path | None,
    by_results: bool,
    finds_pins: bool,
    pin: bool,
    seed: int | None,
    without: tuple[str, ...],
    warn_only: bool,
    format: str,
    output: OutputFile | None,
) -> int:
    """Run a script twice, and name each line at which the runs come to differ.

    Compares the results of each PyTorch operation, the weights and the saved files. Each
    difference comes with its likely cause, and with the results that it reaches.
    Options go before SCRIPT; what follows it is the script's.

    \b
    Examples:
      numlens replay train.py --epochs 1
      numlens replay --pin --results train.py
      numlens replay --find-pins train.py
      numlens replay --runs 5 --max-ops 100000 train.py
      numlens replay --save laptop.rec train.py
      numlens replay --against laptop.rec train.py
    """
    require("torch", "numlens replay")
    from numlens._replay.command import ReplayOptions, replay
    from numlens._replay.saved import check_target
    from numlens._torch.torchrun import find_ranks

    if runs == 1 and not (save or against):
        raise click.UsageError("one run has nothing to compare with. Add --save or --against.")
    if finds_pins and (save or against):
        raise click.UsageError("--find-pins makes its own runs. Leave out --save and --against.")
    script, ranks = running.script_of(name, arguments, is_module, output), find_ranks()
    if output is not None:
        for recording, flag in ((save, "--save"), (against, "--against")):
            for path in (recording, ranks.own(recording)) if recording else ():
                output.refuse_same(path, flag)
    output = running.output_of_rank(output, [script], ranks)
    if save is not None:
        check_target(ranks.own(save))
        running.refuse_input(OutputFile(ranks.own(save), "--save"), script, "a recording")
    options = ReplayOptions(
        runs=runs or (1 if save or against else 2),
        max_ops=max_ops,
        save=save,
        against=against,
        by_results=by_results,
        pins=pins_if_asked(pin or finds_pins, seed, without, warn_only),
        finds_pins=finds_pins,
        spare_stdout=running.spares_stdout(format, output),
    )
    report = replay(script, options, ranks, running.progress(ranks))
    return running.conclude(report, ranks, format, output)
