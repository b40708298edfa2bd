"""The options that choose the pins, for ``run``, ``replay`` and ``compare``."""

from collections.abc import Callable

import click

from numlens._pins.pins import Pin, Pins


def pin_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add ``--seed``, ``--without`` and ``--warn-only`` to a command."""
    for decorate in (
        click.option(
            "--warn-only",
            is_flag=True,
            help="Go on, with a warning, past an operation that deterministic mode refuses.",
        ),
        click.option(
            "--without",
            type=click.Choice([pin.value for pin in Pin]),
            multiple=True,
            metavar="PIN",
            help=f"Leave out a pin: {', '.join(Pin)}. May be repeated.",
        ),
        click.option(
            "--seed",
            type=click.IntRange(0, (1 << 32) - 1),
            metavar="N",
            help="The seed of the pins. The default is 0.",
        ),
    ):
        command = decorate(command)
    return command


pin_flag = click.option(
    "--pin",
    is_flag=True,
    help="Run under the pins of `numlens run`. Each of the next three options implies it.",
)


def pins_of(seed: int | None, without: tuple[str, ...], warn_only: bool) -> Pins:
    pins = Pins(seed or 0, warn_only=warn_only).without(*map(Pin, without))
    if not pins.chosen:
        raise click.UsageError("--without leaves no pin.")
    return pins


def pins_if_asked(
    pin: bool, seed: int | None, without: tuple[str, ...], warn_only: bool
) -> Pins | None:
    is_asked = pin or seed is not None or without or warn_only
    return pins_of(seed, without, warn_only) if is_asked else None
