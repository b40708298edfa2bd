"""The answers to an editor's messages."""

import asyncio
import gc
import os
import sys
from contextlib import suppress

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from numlens import __version__
from numlens._collector import collector_paused
from numlens._errors import NumlensError
from numlens._server.document import SOURCE, LintedDocument, not_linted
from numlens._server.folder import EditedFolder
from numlens._source.reading import encoding_of

_PAUSE = 0.005  # Seconds before each file is linted, in which edits that are waiting arrive.
_WATCHED = ("**/*.py", "**/pyproject.toml")


class LintServer(LanguageServer):
    """Lints the edited file first, and then the other open ones, which an edit may affect."""

    def __init__(self) -> None:
        super().__init__(SOURCE, __version__, types.TextDocumentSyncKind.Full)
        self._folders: dict[str | None, EditedFolder] = {}
        self._open: dict[str, EditedFolder] = {}
        self._linted: dict[str, LintedDocument] = {}
        self._waiting: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def watch_files(self) -> None:
        """Ask to be told of changes that other programs make, if the editor can tell."""
        workspace = self.client_capabilities.workspace
        ability = workspace.did_change_watched_files if workspace else None
        if ability is not None and ability.dynamic_registration:
            watchers = [types.FileSystemWatcher(pattern) for pattern in _WATCHED]
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
            registration = types.Registration(SOURCE, method, options)
            self.client_register_capability(types.RegistrationParams([registration]))

    def is_open(self, uri: str) -> bool:
        return uri in self._open

    def edited(self, uri: str) -> None:
        path = _path(uri)
        if uri not in self._open:
            roots = [root for root in self._roots() if path.startswith(os.path.join(root, ""))]
            root = max(roots, key=len, default=None)
            self._open[uri] = self._folders.setdefault(root, EditedFolder(root))
        self._open[uri].edit(path, _encoded(self.workspace.get_text_document(uri).source))
        self._lint_soon(uri)

    def closed(self, uri: str) -> None:
        if (folder := self._open.pop(uri, None)) is not None:
            folder.edit(_path(uri), None)
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self._lint_soon()

    def refresh(self, first: str | None = None) -> None:
        for folder in self._folders.values():
            with suppress(NumlensError):  # Linting a file raises it again, and shows it there.
                folder.refresh()
        self._lint_soon(first)

    def linted(self, uri: str) -> LintedDocument | None:
        """The findings in a file's present text."""
        if uri in self._waiting:
            self._lint(uri)
        return self._linted.get(uri)

    def _roots(self) -> list[str]:
        uris = [*self.workspace.folders, self.workspace.root_uri]
        return [path for uri in uris if uri and (path := to_fs_path(uri))]

    def _lint_soon(self, first: str | None = None) -> None:
        self._linted.clear()
        self._waiting = sorted(self._open, key=lambda uri: uri != first)
        self._schedule()

    def _schedule(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_PAUSE, self._lint_next)

    def _lint_next(self) -> None:
        if self._waiting:
            with collector_paused():
                self._lint(self._waiting[0])
                gc.collect(0)  # The model is garbage now. Left to pile up, it would stall an edit.
            self._schedule()

    def _lint(self, uri: str) -> None:
        self._waiting.remove(uri)
        document = self.workspace.get_text_document(uri)
        try:
            findings = self._open[uri].findings(_path(uri))
            linted = LintedDocument(uri, document.source, self.workspace.position_codec, findings)
            diagnostics = linted.diagnostics()
            self._linted[uri] = linted
        except NumlensError as error:
            diagnostics = [not_linted(str(error))]
        except Exception as error:  # noqa: BLE001 - the editor must not keep old findings
            diagnostics = [not_linted(f"numlens failed on this file ({error!r}). Report that.")]
        published = types.PublishDiagnosticsParams(uri, diagnostics, document.version)
        self.text_document_publish_diagnostics(published)


def serve() -> None:
    """Answer on standard output what comes on standard input, until the editor says to exit."""
    server = LintServer()

    @server.feature(types.INITIALIZED)
    def initialized(params: types.InitializedParams) -> None:
        server.watch_files()

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        if _is_python(params.text_document):
            server.edited(params.text_document.uri)
            server.refresh(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: types.DidChangeTextDocumentParams) -> None:
        if server.is_open(params.text_document.uri):
            server.edited(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        server.refresh(params.text_document.uri)

    @server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def changed_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
        server.refresh()

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        server.closed(params.text_document.uri)

    @server.feature(
        types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix])
    )
    def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        document = server.linted(params.text_document.uri)
        return [] if document is None else list(document.actions(params.range))

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def hover(params: types.HoverParams) -> types.Hover | None:
        document = server.linted(params.text_document.uri)
        return None if document is None else document.hover(params.position)

    with open(sys.stdout.fileno(), "wb", closefd=False) as output:  # pygls closes what it is given.
        server.start_io(stdout=output)


def _is_python(document: types.TextDocumentItem) -> bool:
    """A notebook is not, since its findings are in cells and not in the lines of its file."""
    is_named_so = document.language_id == "python" or document.uri.endswith(".py")
    return is_named_so and ".ipynb" not in document.uri


def _path(uri: str) -> str:
    """A file that has never been saved goes by its address."""
    return to_fs_path(uri) or uri


def _encoded(text: str) -> bytes:
    """The bytes that decode to ``text``, whatever encoding its first lines declare."""
    data = text.encode(errors="replace")
    with suppress(SyntaxError):  # Reading the bytes names the encoding that is unknown.
        return text.removeprefix("\ufeff").encode(encoding_of(data), errors="replace")
    return data
