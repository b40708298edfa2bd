"""A file's syntax tree, cut down to what the rules may ask about. The tree is then dropped.

A summary depends on the file's bytes alone, so it is made in parallel and cached by content.
"""

import ast
from functools import cache

from numlens._linter.source import Source
from numlens._linter.summary import memory, order
from numlens._linter.summary.flow import Flow
from numlens._linter.summary.frame import File, Frame
from numlens._linter.summary.statements import Statements
from numlens._linter.summary.terms import CALLS, STORES, USES, Summary
from numlens._linter.suppressions import read_suppressions

__all__ = ["summarise"]


def summarise(source: Source, tree: ast.Module) -> Summary:
    file = File(source.text, tree)
    Statements(file, tree, "module", "", None).run(tree.body)
    while file.waiting:
        file.waiting.popleft()()
    _follow_watched(file)
    scopes = [_close(frame) for frame in file.frames]
    file.frames.clear()  # They and the file refer to each other, which would keep the tree alive.
    suppressions, warnings = read_suppressions(source.text)
    imports, is_script = list(file.imports), file.is_script or bool(source.cells)
    return Summary(
        scopes, file.keys, imports, file.stars, is_script, suppressions, warnings, source.cells
    )


def _close(frame: Frame) -> tuple[object, ...]:
    body = frame.body
    keys = [*frame.keys, *map(CALLS.format, body.calls), *map(STORES.format, body.stores)]
    for key in [*keys, USES] if body.uses else keys:
        frame.file.keys.setdefault(key, []).append(frame.number)
    parent = -1 if frame.parent is None else frame.parent.number
    return frame.kind, frame.name, parent, getattr(frame.node, "lineno", 1), frame.pack()


def _follow_watched(file: File) -> None:
    """Record what becomes of each listing, set and empty tensor."""
    flow_of = cache(Flow)
    for frame in file.frames:
        uses = frame.body.uses
        for sort, node, term in frame.watched:
            flow = flow_of(frame.node)
            if node not in flow.parents:  # In the bases of a class, which its parent holds.
                continue
            if sort == "set":
                if (place := order.set_ordering(node, flow)) is not None:
                    uses.append((sort, term, file.span(place), None))
            elif sort == "listing":
                if order.listing_matters(node, flow):
                    uses.append((sort, term, file.span(node), _may_be_sorted(frame, node, flow)))
            elif (line := memory.first_read(node, flow, lambda: flow_of(file.tree))) is not None:
                uses.append((sort, term, file.span(node), line))


def _may_be_sorted(frame: Frame, node: ast.expr, flow: Flow) -> bool | None:
    """Whether ``sorted`` may wrap an iterator here. False: only a list. None: nothing."""
    if frame.look_up("sorted")[0] != "name" or flow.enclosing(node, ast.JoinedStr):
        return None
    return order.is_iterated(node, flow)
