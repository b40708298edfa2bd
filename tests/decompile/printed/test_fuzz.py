"""Damaged text gives a program that traces, or a ``NumlensError``."""

import random
import re
import warnings

import jax
import pytest

import numlens
from numlens._decompile.type_check import SpeltDefinitions
from numlens._jax.printed import read_text
from numlens._jax.types import abstract
from tests.decompile.printed.test_versions import CURRENT, EARLIER, X

TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
STRANGERS = """( ) [ ] { } = : ; , . _ * # <- += ' " \\ \0 in let lambda None True -1 0 1 7 1e999
    nan inf 99999999999999999999 [...] f32 i32 bool key<fry> Ref{f32[4]} Tok
    open('x') b*b jaxpr""".split()  # noqa: SIM905


def seeds():
    printed = [str(jax.make_jaxpr(fn)(X)) for name, fn in CURRENT.items() if name != "solve"]
    return [TOKEN.findall(text) for text in [*(text for text, _ in EARLIER.values()), *printed]]


def damaged(rng, tokens):
    """Most changes keep the text well formed, so that they reach past the parser."""
    tokens = list(tokens)
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [n for n, token in enumerate(tokens) if not token.isspace()]
        place = rng.choice(words)
        old = tokens[place]
        alike = [t for t in tokens if (t.isdigit(), t.isalpha()) == (old.isdigit(), old.isalpha())]
        choices = ["", rng.choice(STRANGERS), *rng.choices(alike, k=3)]
        tokens[place] = rng.choice(choices)
    return "".join(tokens[: rng.randrange(len(tokens))] if rng.random() < 0.05 else tokens)


def run(seed, count):
    rng, texts, outcomes = random.Random(seed), seeds(), set()
    for _ in range(count):
        text = damaged(rng, rng.choice(texts))
        try:
            program = numlens.decompile_jaxpr(text)
            graph = read_text(text, None, SpeltDefinitions()).graph
            with warnings.catch_warnings(action="ignore"):
                results = jax.eval_shape(program, *(abstract(v.type) for v in graph.inputs))
            found = [(leaf.dtype, leaf.shape) for leaf in jax.tree.leaves(results)]
            assert found == [atom.type.dtype_shape for atom in graph.outputs]
            outcomes.add("read")
        except numlens.NumlensError as error:
            assert "fault in numlens" not in str(error), text
            outcomes.add("refused")
        except NameError as error:  # A collective alone is the body of a pmap.
            assert "unbound axis name" in str(error), text
        except Exception as error:
            error.add_note(text)
            raise
    assert outcomes == {"read", "refused"}


def test_damaged_text():
    run(0, 200)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(1, 5))
def test_much_damaged_text(seed):
    run(seed, 1000)
