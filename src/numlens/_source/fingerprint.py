"""Knowing a piece of source again, after its lines have moved."""

from hashlib import sha256


def fingerprint(text: str) -> str:
    """White space is left out, so that indenting or folding a line changes nothing."""
    plain = "".join(text.split()).replace(",)", ")").replace("'", '"')
    return sha256(plain.encode(errors="replace")).hexdigest()[:16]
