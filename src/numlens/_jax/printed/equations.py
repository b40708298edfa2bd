"""Dividing the words of a jaxpr's body between its equations.

Between two applications stand the operands of the first and then the results of the second.
"""

from numlens._jax.printed.extract import Malformed
from numlens._jax.printed.tree import Equation, Word

# Two literals are also names in JAX's sequence of variables, between these neighbours.
_NEIGHBOURS = {"inf": ("ine", "ing"), "nan": ("nam", "nao")}
LITERAL_NAMES = frozenset({"True", "False", "infj", "nanj", *_NEIGHBOURS})


def is_name(word: Word) -> bool:
    return word.text.isidentifier() and word.text not in LITERAL_NAMES


def divide(items: list[Word | Equation], inputs: list[Word]) -> list[Equation]:
    defined = {word.text for word in inputs}
    equations: list[Equation] = []
    words: list[Word] = []

    def give_operands(operands: list[Word]) -> None:
        if operands and (not equations or equations[-1].view):
            problem = (
                f"expected an equation such as b:f32[] = exp a, but found `{operands[0].text}`."
            )
            raise Malformed(problem, operands[0].place)
        if operands:
            equations[-1].operands = operands

    for item in items:
        if isinstance(item, Word):
            words.append(item)
            continue
        start = _first_result(words, defined) if item.assigns else len(words)
        give_operands(words[:start])
        item.results, words = words[start:], []
        defined.update(word.text for word in item.results)
        equations.append(item)
    give_operands(words)
    return equations


def _first_result(words: list[Word], defined: set[str]) -> int:
    """Results have types, as operands do not. In text without types, results are new names."""
    typed = any(word.type and is_name(word) for word in words[-2:])
    start, following = len(words), None
    for word in reversed(words):
        if word.text in _NEIGHBOURS:
            before, after = _NEIGHBOURS[word.text]
            due = (
                following == after or (following is None and before in defined) or word is words[-1]
            )
            due = due or any(other.text == before and other.type for other in words)
            is_result = due and word.text not in defined and following != word.text
        elif word.type or typed:
            is_result = bool(word.type) and is_name(word)
        else:
            is_result = is_name(word) and (word.text == "_" or word.text not in defined)
        if not is_result:
            break
        start -= 1
        following = following if word.text == "_" else word.text
    return start
