"""All that one run of a command has to say."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from numlens._report.diagnostic import Diagnostic, Row
from numlens._report.plot import Plot
from numlens._source import Workspace


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A part of the job that could not be done. The message does not repeat the path."""

    path: str
    message: str


class CodeHelp(NamedTuple):
    """What a diagnostic's code means, in one line, and where to read more."""

    title: str
    help: str


class Group(NamedTuple):
    """Diagnostics that call for the same action. The HTML page counts each group at its top."""

    tag: str
    heading: str
    explanation: str
    colour: str
    """``green``, ``red`` or ``yellow``."""


class SharedCause(NamedTuple):
    """Diagnostics that say the same of different places, under the key of their group."""

    group: str
    first: Diagnostic
    others: Sequence[Diagnostic]


class Filter(NamedTuple):
    """A menu on the HTML page, which chooses by one of ``Diagnostic.facets``."""

    facet: str
    options: Mapping[str, str]
    """The label of each value."""


@dataclass(frozen=True, kw_only=True)
class Report(ABC):
    """What the formats ask of a command's results. There is a subclass for each kind of result.

    Its methods run only when a format needs them, so that JSON costs no wording.
    """

    noun: ClassVar[str]
    """What one result is called."""
    topic: ClassVar[str]
    """The tag under which a code-scanning service files the codes."""
    groups: ClassVar[Mapping[str, Group]] = {}
    footer: ClassVar[str] = ""

    command: str
    errors: Sequence[Failure] = ()
    remarks: Sequence[str] = ()
    """Sentences on the run as a whole, such as what it could not see."""
    sources: Workspace = field(default_factory=Workspace)

    @abstractmethod
    def count(self) -> int:
        """The number of results."""

    def has_failed(self) -> bool:
        """Whether the exit status is to say that something was found."""
        return self.count() > 0

    @abstractmethod
    def diagnostics(self) -> Iterable[Diagnostic]:
        """The results, in the order to show them."""

    def causes(self) -> Sequence[SharedCause]:
        """The results in the order to deal with them, if people are to see them so."""
        return ()

    @abstractmethod
    def title(self) -> str:
        """The outcome in a few words, to head a page."""

    @abstractmethod
    def tally(self) -> str:
        """One sentence that counts the results."""

    def advice(self) -> str:
        """One sentence on what to do about them all; empty if there is nothing to add."""
        return ""

    @abstractmethod
    def code_help(self, code: str) -> CodeHelp: ...

    def facts(self) -> Sequence[Row]:
        """What the report is evidence for, as a table on the HTML page."""
        return ()

    def plots(self) -> Sequence[Plot]:
        return ()

    def filters(self) -> Sequence[Filter]:
        return ()

    @abstractmethod
    def to_json(self) -> str:
        """The ``json`` format, whose fields are public and belong to the kind of result."""

    @abstractmethod
    def table(self) -> tuple[Sequence[str], Iterable[Iterable[object]]]:
        """The header and the rows of the ``csv`` format."""
