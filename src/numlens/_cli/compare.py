"""``numlens compare``."""

import math
from pathlib import Path

import click

from numlens._cli import running
from numlens._cli.output import output_option
from numlens._cli.output_file import OutputFile
from numlens._cli.pin_options import pin_flag, pin_options, pins_if_asked
from numlens._cli.reporting import format_option
from numlens._extras import require


class _CompareCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A RUN such as ``'-m package'`` would be taken for an option."""
        return super().parse_args(ctx, [f"python {x}" if x.startswith("-m ") else x for x in args])


@click.command(cls=_CompareCommand, short_help="The step at which two different runs part.")
@click.argument(
    "texts", nargs=-1, required=True, type=click.Path(readable=False), metavar="RUN RUN"
)
@click.option(
    "--rtol",
    type=click.FloatRange(min=0, max=1, max_open=True),
    default=0.0,
    metavar="X",
    help="Allow each tensor to differ by X times its norm. The default is 0: equal bits.",
)
@click.option(
    "--max-steps",
    type=click.IntRange(min=1, max=1 << 62),
    metavar="N",
    help="Stop each run after N steps.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Keep one RUN in FILE, to compare later or elsewhere.",
)
@pin_flag
@pin_options
@format_option
@output_option
def command(
    texts: tuple[str, ...],
    rtol: float,
    max_steps: int | None,
    save: Path | None,
    pin: bool,
    seed: int | None,
    without: tuple[str, ...],
    warn_only: bool,
    format: str,
    output: OutputFile | None,
) -> int:
    """Find the step and the layer at which two different training runs part.

    A RUN is a quoted 'SCRIPT ARG...', or a file from --save. The runs are lined up by their
    weights, so one may resume the other.

    \b
    Examples:
      numlens compare train.py 'train.py --resume step100.pt'
      numlens compare --rtol 1e-4 'train.py --device cpu' 'train.py --device cuda'
      numlens compare --save before.run train.py
      numlens compare before.run train.py
    """
    require("torch", "numlens compare")
    from numlens._compare.command import CompareOptions, check_target, compare
    from numlens._compare.sources import RunCommand, run_named
    from numlens._torch.torchrun import find_ranks

    if len(texts) != (1 if save else 2):
        raise click.UsageError(
            "give two RUNs, or one with --save. Put quotes around a script and its arguments."
        )
    if math.isnan(rtol):
        raise click.UsageError("--rtol must be a number.")
    ranks = find_ranks()
    sources = [run_named(text, ranks) for text in texts]
    scripts = [source.script for source in sources if isinstance(source, RunCommand)]
    if save is not None:
        if not scripts:
            raise click.UsageError(f"{texts[0]} is a saved run already.")
        check_target(ranks.own(save))
        running.refuse_input(OutputFile(ranks.own(save), "--save"), scripts[0], "a run")
    if output is not None:
        for path in (each for each in (*sources, save) if isinstance(each, Path)):
            for file in (path, ranks.own(path)):
                output.refuse_same(file, "--save" if path is save else "a RUN")
        for script in scripts:
            running.refuse_input(output, script, "a report")
        output = running.output_of_rank(output, scripts, ranks)
    options = CompareOptions(
        rtol=rtol,
        max_steps=max_steps,
        save=save,
        pins=pins_if_asked(pin, seed, without, warn_only),
        spare_stdout=running.spares_stdout(format, output),
    )
    return running.conclude(
        compare(sources, options, ranks, running.progress(ranks)), ranks, format, output
    )
