"""A file's syntax tree, cut down to what the rules may ask about. The tree is then dropped.

A summary depends on the file's bytes alone, so it is made in parallel and cached by content.
"""

import ast
from functools import cache

from numlens._lint.summary import hints, memory, order
from numlens._lint.summary.bindings import Bindings
from numlens._lint.summary.builders import FileBuilder, ScopeBuilder
from numlens._lint.summary.flow import Flow
from numlens._lint.summary.sorting import may_wrap_in_sorted
from numlens._lint.summary.statements import StatementReader
from numlens._lint.summary.terms import CALLS, STORES, SUBSCRIPTS, USES, ScopeHeader, Summary
from numlens._source.reading import PythonText
from numlens._source.suppressions import read_suppressions

__all__ = ["summarise"]


def summarise(source: PythonText, tree: ast.Module) -> Summary:
    """The summary of a file, given its text and the tree that the text parses to."""
    file = FileBuilder(source.text, tree)
    StatementReader(file, tree, "module", "", None).run(tree.body)
    while file.waiting:
        file.waiting.popleft()()
    _follow_watched(file, source.text)
    scopes = [_close(scope) for scope in file.scopes]
    file.scopes.clear()  # They and the file refer to each other, which would keep the tree alive.
    suppressions, warnings = read_suppressions(source.text)
    warnings += source.warnings
    imports, is_script = list(file.imports), file.is_script or bool(source.cells)
    of_cells = (source.cells, list(source.errors))
    return Summary(
        scopes, file.keys, imports, file.stars, is_script, suppressions, warnings, *of_cells
    )


def _close(scope: ScopeBuilder) -> ScopeHeader:
    body = scope.body
    if body.subscripts and not (scope.file.uses_jax or hints.works_on_tensors(scope)):
        body.subscripts[:] = filter(hints.suggests_tensors, body.subscripts)
    if body.subscripts:
        scope.keys[SUBSCRIPTS] = None
    keys = [*scope.keys, *map(CALLS.format, body.calls), *map(STORES.format, body.stores)]
    for key in [*keys, USES] if body.uses else keys:
        scope.file.keys.setdefault(key, []).append(scope.number)
    parent = -1 if scope.parent is None else scope.parent.number
    return scope.kind, scope.name, parent, getattr(scope.node, "lineno", 1), scope.pack()


def _follow_watched(file: FileBuilder, text: str) -> None:
    """Record what becomes of each listing, set, hash and empty tensor."""
    flow_of = cache(Flow)
    bindings = cache(lambda: Bindings(flow_of(file.tree)))
    lines = cache(lambda: text.split("\n"))
    for scope in file.scopes:
        uses = scope.body.uses
        for node, term in scope.watched_sets:
            flow = flow_of(scope.node)
            # The bases of a class are not in its own flow, but in that of its parent.
            if node in flow.parents and (place := order.set_ordering(node, flow)) is not None:
                uses.append(("set", term, file.span(place)))
        for sort, node, call in scope.watched_calls:
            flow = flow_of(scope.node)
            if node not in flow.parents:
                continue
            if sort == "listing":
                if order.listing_matters(node, flow):
                    uses.append(("listing", call, may_wrap_in_sorted(node, bindings(), lines())))
            elif sort == "hash":
                if order.is_computed_with(node, flow):
                    uses.append(("hash", call))
            elif (line := memory.first_read(node, flow, lambda: flow_of(file.tree))) is not None:
                uses.append(("memory", call, line))
