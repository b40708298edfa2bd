"""``numlens server``, spoken to as an editor speaks to it."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from numlens._source import Location
from numlens._source.suppressions import ignoring

LISTING = 'import os\r\nfirst = ("\U0001f600", os.listdir(".")[0])\r\n'
CALLER = "import torch\nfrom helper import MODE\ntorch.nn.functional.pad(x, (1, 1), mode=MODE)\n"


class Editor:
    def __init__(self, server):
        self.server = server
        self.ask("initialize", {"rootUri": Path.cwd().as_uri(), "capabilities": {}})
        self.tell("initialized", {})

    def tell(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def messages(self):
        while headers := list(iter(lambda: self.server.stdout.readline().strip(), b"")):
            yield json.loads(self.server.stdout.read(int(headers[0].split()[-1])))

    def ask(self, method, params):
        self.tell(method, params, id=method)
        return next(m for m in self.messages() if m.get("id") == method)["result"]

    def shown(self, name):
        sent = (m["params"] for m in self.messages() if "Diagnostics" in m.get("method", ""))
        return next(each["diagnostics"] for each in sent if each["uri"] == document(name)["uri"])

    def open(self, name, text):
        item = document(name) | {"languageId": "python", "version": 1, "text": text}
        self.tell("textDocument/didOpen", {"textDocument": item})
        return self.shown(name)

    def type(self, name, text):
        change = {"textDocument": document(name) | {"version": 2}}
        self.tell("textDocument/didChange", change | {"contentChanges": [{"text": text}]})
        return self.shown(name)


def document(name):
    return {"uri": name if ":" in name else Path(name).absolute().as_uri()}


@pytest.fixture
def editor(project):
    command, pipe = [sys.executable, "-m", "numlens", "server"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as server:
        deadline = threading.Timer(60, server.kill)
        deadline.start()
        yield (editor := Editor(server))
        editor.ask("shutdown", None)
        editor.tell("exit", None)
        server.stdin.close()
        assert server.wait() == 0
        deadline.cancel()


def test_findings_actions_and_hover(editor):
    (found,) = editor.open("a b.py", LISTING)
    assert (found["code"], found["range"]["start"]) == ("ND401", {"line": 1, "character": 15})
    at = {"textDocument": document("a b.py")}
    wanted = at | {"range": found["range"], "context": {"diagnostics": []}}
    actions = editor.ask("textDocument/codeAction", wanted)
    edits = [edits for action in actions for edits in action["edit"]["changes"].values()]
    assert [[(e["range"]["start"]["character"], e["newText"]) for e in each] for each in edits] == [
        [(15, "sorted("), (30, ")")],
        [(34, "  # numlens: ignore[ND401]")],
    ]
    page = editor.ask("textDocument/hover", at | {"position": {"line": 1, "character": 20}})
    assert "directory-order" in page["contents"]["value"]
    assert editor.ask("textDocument/hover", at | {"position": {"line": 0, "character": 1}}) is None
    assert editor.type("a b.py", LISTING.rstrip() + edits[1][0]["newText"]) == []


def test_other_files_count_whether_saved_or_not(project, editor):
    project({"helper.py": "MODE = 'constant'\n"})
    assert editor.open("main.py", CALLER) == []
    editor.open("helper.py", "MODE = 'reflect'\n")
    (found,) = editor.shown("main.py")
    assert found["relatedInformation"][0]["location"]["uri"] == document("helper.py")["uri"]
    editor.tell("textDocument/didClose", {"textDocument": document("helper.py")})
    assert editor.shown("main.py") == []
    project({"helper.py": "MODE = 'replicate'\n"})
    editor.tell("workspace/didChangeWatchedFiles", {"changes": []})
    assert [found["code"] for found in editor.shown("main.py")] == ["ND102"]


def test_what_cannot_be_linted_is_not_called_clean(project, editor):
    assert "syntax error at line 1" in editor.open("a.py", "def (")[0]["message"]
    assert [found["code"] for found in editor.open("untitled:new", LISTING)] == ["ND401"]
    editor.shown("a.py")
    project({"pyproject.toml": "[tool.numlens]\nignor = []\n"})
    editor.tell("textDocument/didSave", {"textDocument": document("a.py")})
    assert "has no key 'ignor'" in editor.shown("a.py")[0]["message"]
    project({"pyproject.toml": "[tool.numlens]\nignore = ['ND401']\n"})
    assert editor.type("a.py", LISTING) == []


@pytest.mark.parametrize(
    ("source", "line"),
    [("f(x)  # a", 1), ('f("""a\nb""")', 2), ("f(x) + \\\n1", None), ('f(x) + """a\n"""', None)],
)
def test_a_comment_goes_only_where_python_reads_one(source, line):
    fix = ignoring(source.split("\n"), Location("a.py", 1, 1, line or 1, 2), "ND101")
    assert (fix and fix.edits[0].location.line) == line
