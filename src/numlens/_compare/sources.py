"""What a RUN on the command line stands for: a command to run, or a saved run."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from numlens._compare.run_file import FORMAT
from numlens._errors import NumlensError
from numlens._launch.ranks import Ranks, ranked
from numlens._launch.script import Script
from numlens._launch.starts import is_python
from numlens._stored import has_format

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_NOTEBOOK_ADVICE = "Convert it to a script first."


class RunCommand(NamedTuple):
    text: str
    script: Script
    environment: dict[str, str]


def run_named(text: str, ranks: Ranks) -> RunCommand | Path:
    """A saved run is given by its path, even where each rank has a file of its own."""
    whole = Path(text)
    for path in (whole, ranks.own(whole), ranked(whole, 0)) if whole.name else ():
        if has_format(path, FORMAT):
            return whole
        if has_format(path, "numlens recording"):
            raise NumlensError(
                f"cannot compare {text}: it is a recording, for `numlens replay --against`. "
                "Save a run with `numlens compare --save`."
            )
    try:
        # On Windows a backslash is part of a path, and escapes nothing.
        escaped = text.replace("\\", "\\\\") if os.name == "nt" else text
        words = [text] if os.path.isfile(text) else shlex.split(escaped)
    except ValueError as error:
        raise NumlensError(f"cannot read the command {text}: {str(error).lower()}.") from None
    environment = {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        environment[assignment[1]] = assignment[2]
        del words[0]
    words = words[1:] if words and is_python(words[0]) else words
    is_module = words[:1] == ["-m"]
    if not words[is_module:]:
        raise NumlensError(f"{text!r} names no script. A RUN is 'SCRIPT ARG...', or a saved run.")
    name, *arguments = words[is_module:]
    script = Script.named(name, tuple(arguments), is_module)
    script.check(_NOTEBOOK_ADVICE)
    if not is_module and not arguments and not _looks_like_python(script.name):
        raise NumlensError(f"cannot read {text}: it is neither a script nor a saved run.")
    return RunCommand(text, script, environment)


def _looks_like_python(name: str) -> bool:
    """Whether a file is not, say, a saved run that is empty or damaged at its start."""
    return os.path.splitext(name)[1] in ("", ".py", ".pyz", ".zip") or os.path.isdir(name)
