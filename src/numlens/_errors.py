"""The errors that numlens raises. A message gives the cause, the place and what to do next."""


class NumlensError(Exception):
    """numlens could not do what was asked. The base of all its errors."""


class Unsupported(NumlensError):
    """The program holds something that cannot be written as exact Python source.

    ``primitive`` names it. ``path`` and ``line`` give the user's line, where it is known.
    """

    def __init__(
        self, message: str, primitive: str = "", path: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(message)
        self.primitive = primitive
        self.path = path
        self.line = line
