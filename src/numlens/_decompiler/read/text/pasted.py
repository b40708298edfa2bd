"""Finding a jaxpr in text as people paste it."""

from typing import Self

MAX_CHARACTERS = 20_000_000


class NamedText(str):
    """Text that knows the file it came from, for messages and origins."""

    path: str

    def __new__(cls, text: str, path: str) -> Self:
        self = super().__new__(cls, text)
        self.path = path
        return self
