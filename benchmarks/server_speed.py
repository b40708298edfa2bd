"""Time the language server's answer to an edit, against a cold ``numlens lint`` of the project.

    python benchmarks/server_speed.py FOLDER

Each Python file in turn is opened, given one more line, and closed. Nothing is written.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from lint_speed import measure


def answer_times(folder: Path) -> Iterator[float]:
    command, pipe = [sys.executable, "-m", "numlens", "server"], subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe) as server:

        def ask(method: str, params: object, **more: object) -> float:
            """Send a message, and wait for the next one."""
            body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more})
            start = time.perf_counter()
            server.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
            server.stdin.flush()
            headers = list(iter(lambda: server.stdout.readline().strip(), b""))
            server.stdout.read(int(headers[0].split()[-1]))
            return time.perf_counter() - start

        ask("initialize", {"rootUri": folder.as_uri(), "capabilities": {}}, id=1)
        for path in sorted(folder.rglob("*.py")):
            text = path.read_text(encoding="utf-8", errors="replace")
            document = {"uri": path.as_uri(), "languageId": "python", "version": 1}
            ask("textDocument/didOpen", {"textDocument": document | {"text": text}})
            changes = [{"text": f"{text}\nedited = True\n"}]
            yield ask(
                "textDocument/didChange", {"textDocument": document, "contentChanges": changes}
            )
            ask("textDocument/didClose", {"textDocument": document})


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:
        cold, _ = measure(Path(name), "-m", "numlens", "lint", str(folder))
    times = list(answer_times(folder))
    median, slowest = statistics.median(times) / cold, max(times) / cold
    print(f"{len(times):,} files; a cold run takes {cold:.2f} s")
    print(f"an edit: median {median:.2f} x the cold run, slowest {slowest:.2f} x")


if __name__ == "__main__":
    main()
