"""``numlens rule``: what a rule or an operation means, and the cure."""

import click

from numlens._cli.output import CLEAN, deliver, in_colour


def _complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from numlens._catalog.pages import topics

    return [topic for topic in topics() if topic.startswith(start)]


@click.command(short_help="What a rule or an operation means, and the cure.")
@click.argument("topic", metavar="[CODE | OP]", required=False, shell_complete=_complete)
def command(topic: str | None) -> int:
    """Explain a rule, or say in which PyTorch releases an operation varies.

    With no argument, list the rules.

    \b
    Examples:
      numlens rule ND101
      numlens rule kthvalue
      numlens rule F.interpolate
    """
    from numlens._catalog.pages import page

    deliver(page(topic, in_colour(None)), None)
    return CLEAN
