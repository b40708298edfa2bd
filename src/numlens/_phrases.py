"""Small pieces of English that messages share."""

from collections.abc import Iterable, Sequence

_NAMED = 3  # Names in one sentence; the others are counted.


def counted(number: int, noun: str) -> str:
    """``1 file``, ``1,200 files``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """``a``, ``a and b``, ``a, b and c``."""
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def few(names: Iterable[str]) -> str:
    """The first few names, and how many more there are."""
    names = list(dict.fromkeys(names))
    more = [f"{len(names) - _NAMED} more"] if len(names) > _NAMED else []
    return listed(names[:_NAMED] + more)


def first_line(error: object) -> str:
    """The first line of an error's text, without a full stop, to quote inside a sentence."""
    return str(error).strip().partition("\n")[0].rstrip(".")


def closest(word: str, known: Iterable[str], similarity: float = 0.6) -> str | None:
    """The known word that ``word`` most likely misspells. ``similarity`` runs from 0 to 1."""
    from difflib import get_close_matches  # Only a failing command needs it.

    return next(iter(get_close_matches(word, list(known), 1, similarity)), None)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, with a space before it; or ``""``."""
    match = closest(word, known)
    return f" Did you mean {match}?" if match else ""
