"""ND4xx: an order that is taken from a directory listing or from a set of strings."""

from collections.abc import Iterator

from numlens._linter.rules.check import Check, Edit, Site
from numlens._linter.semantic.operators import element
from numlens._linter.semantic.project import Call, Scope
from numlens._linter.semantic.values import Built
from numlens._linter.summary.terms import USES, Span, Term, last_word

_LISTS = ("os.listdir", "glob.glob")
_ITERATORS = ("glob.iglob", "os.scandir", "os.walk")
_PATH_METHODS = ("glob", "rglob", "iterdir")
_TEXT_WORDS = ("name", "key", "word", "token", "label", "class", "symbol", "file", "path", "vocab")
_MORE_TEXT_WORDS = ("char", "text", "tag", "element", "categor", "smiles", "species", "column")


def check(check: Check) -> Iterator[Site]:
    for scope in check.project.having(USES):
        for sort, term, span, is_iterated in scope.body.uses:
            if sort == "listing":
                yield from _listing(check, Call(scope, term), is_iterated)
            elif sort == "set":
                yield from _set(check, scope, term, span)


def _listing(check: Check, call: Call, is_iterated: bool | None) -> Iterator[Site]:
    word = last_word(call.term[1])
    names = [target.name for target in check.model.targets(call)]
    receiver, _ = check.model.receiver(call) or (None, None)
    is_path = receiver is not None and word in _PATH_METHODS and not names
    if is_path and receiver is not None and receiver.kind == "object":
        is_path = any(isinstance(option, Built) for option in receiver.options)
    if not is_path and not any(name in _LISTS or name in _ITERATORS for name in names):
        return
    start, end = call.span[:2], call.span[2:]
    wrap = (Edit((*start, *start), "sorted("), Edit((*end, *end), ")"))
    is_safe = word not in ("scandir", "walk") and (is_iterated or any(n in _LISTS for n in names))
    cures = {
        "walk": "Sort the folders in place, and the files, at each step.",
        "scandir": "Sort the entries by name.",
    }
    yield Site(
        call.scope,
        call.span,
        "ND401",
        f"{word} gives files in the file system's order, which differs between machines and copies",
        cures.get(word, "Wrap it in sorted()."),
        op=word,
        fix=wrap if is_safe and is_iterated is not None else (),
    )


def _set(check: Check, scope: Scope, term: Term, span: Span) -> Iterator[Site]:
    value = check.model.value(term, scope)
    item = element(value)
    if value.kind != "set" or (value.items is not None and len(value.items) < 2):
        return
    is_text = item.kind == "str" or any(part.kind == "str" for part in item.items or ())
    if not is_text and not (item.kind == "unknown" and _is_named_as_text(term)):
        return
    yield Site(
        scope,
        span,
        "ND402",
        "this takes its order from a set of strings, which has another in every run",
        "Use sorted(), or dict.fromkeys() to keep the order of first appearance.",
        op="set",
        doubts=() if is_text else ("only a name says that the items are strings",),
    )


def _is_named_as_text(term: Term) -> bool:
    for _ in range(6):
        word = last_word(term).lower() if term[0] != "const" else str(term[1]).lower()
        if any(stem in word for stem in (*_TEXT_WORDS, *_MORE_TEXT_WORDS)):
            return not word.endswith(("id", "ids", "idx", "index", "indices"))
        match term:
            case ["call", ["name", _], [first, *_], *_] | ["math", _, [first, *_]]:
                term = first
            case ["call", inner, *_] | ["each", _, inner] | ["element", inner] | ["attr", inner, _]:
                term = inner
            case ["var", _, _, inner, _] | ["item", _, inner] | ["changed", _, inner]:
                term = inner
            case _:
                break
    return False
