"""Decoding a text file that does not declare its encoding, such as a log or requirements.txt."""

# What editors and shells save. With more candidates, a short text is more often guessed wrong.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode_text(data: bytes) -> str | None:
    """The text, or None if the bytes are not text in any of the usual encodings."""
    from charset_normalizer import from_bytes  # Slow to import, and most commands never need it.

    match = from_bytes(data, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return None if match is None else str(match)
