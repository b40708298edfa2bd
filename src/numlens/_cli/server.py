"""``numlens server``: the linter as a language server."""

import click

from numlens._cli.output import CLEAN
from numlens._extras import require


@click.command(short_help="The linter, as a language server.")
@click.option("--stdio", is_flag=True, hidden=True)  # Some editors always pass it.
def command(stdio: bool) -> int:
    """Serve the linter to an editor, on standard input and output.

    It gives findings as you type, their fixes as code actions, and a rule's
    page on hover. [tool.numlens] in pyproject.toml sets its options.

    \b
    Examples:
      numlens server
    """
    require("server", "numlens server")
    from numlens._server.server import serve

    serve()
    return CLEAN
