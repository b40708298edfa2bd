"""The message for any error that stops numlens, in its own process or in a script's."""

import sys

from numlens._errors import NumlensError
from numlens._phrases import first_line


def error_message(error: BaseException) -> str:
    """What went wrong, as sentences. Development mode also prints the traceback of a bug."""
    if isinstance(error, NumlensError):
        return str(error)
    if isinstance(error, OSError):
        subject = f" on {error.filename}" if error.filename else ""
        return f"the system reports a failure{subject}: {error.strerror or error}."
    import traceback

    from numlens._source.frames import NUMLENS_FOLDER, is_ours

    if sys.flags.dev_mode:
        traceback.print_exception(error)
    last = [frame for frame in traceback.extract_tb(error.__traceback__) if is_ours(frame.filename)]
    place = f"{last[-1].filename.removeprefix(NUMLENS_FOLDER)}:{last[-1].lineno}"
    return (
        f"numlens itself failed at {place}, with {type(error).__name__}: {first_line(error)}. "
        "Please report that, with the traceback that PYTHONDEVMODE=1 shows."
    )
