"""``numlens run``."""

import click

from numlens._cli import running
from numlens._cli.output import note
from numlens._cli.pin_options import pin_options, pins_of


@click.command(
    context_settings=running.SETTINGS, short_help="A script, with each source of variation pinned."
)
@running.script_arguments
@pin_options
def command(
    name: str,
    arguments: tuple[str, ...],
    is_module: bool,
    seed: int | None,
    without: tuple[str, ...],
    warn_only: bool,
) -> int:
    """Run a script so that it repeats, with no edit.

    Seeds every generator, fixes string hashes and turns on deterministic mode, in each process
    that the script starts. The script's own seeds win, and its exit status is the command's.
    Options go before SCRIPT; what follows it is the script's.

    \b
    Examples:
      numlens run train.py --epochs 1
      numlens run --seed 3 nequip-train -cn config
      torchrun --nproc-per-node 2 -m numlens run train.py
    """
    from numlens._launch.rank_variables import rank_and_size
    from numlens._pins.command import NEVER_PINNED, run_pinned

    pins = pins_of(seed, without, warn_only)
    script = running.script_of(name, arguments, is_module, None, "Convert it to a script first.")
    if rank_and_size()[0] == 0:
        note(pins.sentence())
        note(NEVER_PINNED)
    return run_pinned(script, pins)
