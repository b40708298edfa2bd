"""One source line as a terminal shows it, and the stretch of it to underline."""

from numlens._terminal import printable

_CUT = "..."
_LEAD = 24  # Columns kept before the marked stretch when a line must be cut.


def excerpt(line: str, start: int, stop: int | None, room: int) -> tuple[str, int, int]:
    """``line`` fitted into ``room`` columns, with the offset and width of ``[start:stop]``."""
    line = line.rstrip()
    stop = len(line) if stop is None else stop
    # No more than this can show, and a generated line may be megabytes long.
    before = _shown(line[max(start - room - 1, 0) : start])
    marked = _shown(line[start : min(stop, start + room + 1)])
    after = _shown(line[stop : stop + room + 1])
    if _width(before + marked + after) > room and start <= room:
        before = before.lstrip(" ")
    if _width(before + marked + after) > room:
        lead = max(_LEAD, room - _width(marked + after))
        if _width(before) > lead:
            before = _CUT + _take(before[::-1], lead - len(_CUT))[::-1]
        if _width(marked + after) > (left := room - _width(before)):
            kept = _take(marked + after, left - len(_CUT))
            marked, after = kept[: len(marked)], kept[len(marked) :] + _CUT
    return before + marked + after, _width(before), max(_width(marked), 1)


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    ").replace("\f", " "))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # Rich is slow to import, and most source is ASCII.

    return cell_len(text)


def _take(text: str, columns: int) -> str:
    """The longest start of ``text`` that fits."""
    if text.isascii():
        return text[:columns]
    for length, character in enumerate(text):
        columns -= _width(character)
        if columns < 0:
            return text[:length]
    return text
