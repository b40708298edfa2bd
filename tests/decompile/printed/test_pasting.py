"""A jaxpr reads the same however it was pasted, and a broken one is refused at its place."""

import html
import json
import re

import jax.numpy as jnp
import pytest

import numlens
from numlens._jax.printed.extract import MAX_CHARACTERS

TEXT = """\
{ lambda ; a:f32[3] k:key<fry>[]. let
    b:f32[3] = exp a
    c:f32[3] = jit[
      name=shift
      jaxpr={ lambda ; b:f32[3]. let c:f32[3] = add -1.5:f32[] b in (c,) }
    ] b
    d:f32[] = reduce_sum[axes=(0,) out_sharding=None] c
  in (d, k) }
"""


def each_line(template):
    return "".join(template.format(n, line) + "\n" for n, line in enumerate(TEXT.splitlines(), 8))


def coloured(escape):
    return re.sub(r"lambda |let|:f32\[3?\]", lambda m: f"{escape}[34;1m{m[0]}{escape}[39m", TEXT)


PASTES = {
    "fenced": f"Here it is:\n```python\n{TEXT}```\nAny idea {{why}}?\n",
    "inline code": f"`{TEXT.strip()}`",
    "quoted twice": each_line("> > {1}"),
    "colours": coloured("\x1b"),
    "colours without their escape": coloured(""),
    "colours spelt out": coloured("^["),
    "no indentation": re.sub(r"(?m)^ +", "", TEXT),
    "one line": " ".join(TEXT.split()),
    "semicolons": TEXT.replace("exp a\n", "exp a; "),
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "no-break spaces": TEXT.replace(" ", "\xa0"),
    "typographic minus": TEXT.replace("-", "\u2212"),
    "log lines around": f"INFO let us see {{ lambda ... }}\nINFO jaxpr = {TEXT}step=3] done)\n",
    "timestamps": each_line("2026-01-02T10:00:{0}.5Z [rank0]: {1}"),
    "pytest": each_line("E       {1}"),
    "commented out": each_line("# {1}"),
    "json": json.dumps({"message": TEXT}),
    "html": f"<pre>{html.escape(TEXT)}</pre>",
    "notes": TEXT.replace("exp a", "exp a  # overflows [here] = why?"),
}


@pytest.mark.parametrize("name", PASTES)
def test_reads_as_pasted(name):
    assert numlens.decompile_jaxpr(PASTES[name]).source == numlens.decompile_jaxpr(TEXT).source


def test_a_second_jaxpr_is_said():
    assert "This is the first" in numlens.decompile_jaxpr(TEXT + TEXT).source


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  in (d, k) }\n", "", "line 7, column 56: the text ends inside"),
        ("{ lambda ; a:f32[3] k", "k", "line 5, column 13: .* beginning is missing"),
        ("exp a", "exp zz", "line 2, column 20: the variable zz is not defined"),
        ("exp a", "exp a a", "line 2, column 16: exp cannot have these operands"),
        ("b:f32[3] = exp", "a:f32[3] = exp", "line 2, column 5: the variable a is defined twice"),
        ("b:f32[3] = exp", "b:f33[3] = exp", r"line 2, column 5: `f33\[3\]` is not a type"),
        ("b:f32[3] = exp", "b:f32[-3] = exp", r"line 2, column 5: \[-3\] is not a shape"),
        ("d:f32[]", "d:i32[]", r"line 7, column 15: .* should be f32\[\], not i32\[\]"),
        (
            "    c:f32[3] = jit",
            "    c:f32[4] = jit",
            r"line 3, .* results of jit should be f32\[3\]",
        ),
        ("-1.5:f32[]", "-1.5:i32[]", r"line 5, column 53: -1.5 is not a value of type i32\[\]"),
        ("-1.5:f32[]", "1:i32[]", "line 5, column 49: add cannot have these operands"),
        ("axes=(0,)", "axes=(0,]", r"line 7, column 34: expected `\)`"),
        ("reduce_sum[axes=(0,) out_sharding=None]", "reshape[new_sizes=3]", "not the shape"),
        ("exp a", "dynamic_slice[slice_sizes=(3)] a 0:i32[]", "line 2, column 16: "),
        ("axes=(0,)", "axes=(1,)", "line 7, column 15: reduce_sum cannot have"),
        ("axes=(0,)", "axes=(0,) fast=True", "does not know its parameter `fast`"),
        ("axes=(0,)", "axes=(0,) axes=(0,)", "line 7, column 36: .* given twice"),
        (
            "axes=(0,)",
            "axes=range(1)",
            r"line 7, column 26: reduce_sum cannot take axes=range\(1\)",
        ),
        (
            "    b:f32[3] = exp a\n",
            "    ...\n",
            "line 2, column 5: a part of the jaxpr is left out",
        ),
        ("name=shift", "name=shift cond_jaxpr=other", "line 4, .* no jaxpr is called other"),
    ],
)
def test_a_fault_is_named_at_its_place(old, new, message):
    assert old in TEXT
    with pytest.raises(numlens.NumlensError, match=message):
        numlens.decompile_jaxpr(TEXT.replace(old, new))


def test_the_message_points_at_the_fault():
    with pytest.raises(numlens.NumlensError) as caught:
        numlens.decompile_jaxpr("log\n> { lambda ; a:f32[]. let\n>   b:f32[] = neg c in (b,) }")
    assert str(caught.value).splitlines()[1:] == ["    b:f32[] = neg c in (b,) }", " " * 18 + "^"]
    assert "line 3, column 19" in str(caught.value)


def test_an_ambiguous_blank_is_refused():
    text = """{ lambda ; a:f32[]. let _:f32[] _:f32[] b:f32[] = jit[name=g jaxpr={ lambda ; a:f32[].
        let _:f32[] = sin a _:f32[] = cos a b:f32[] = neg _ in (_, _, b) }] a in (b,) }"""
    with pytest.raises(numlens.NumlensError, match="which of the values called _"):
        numlens.decompile_jaxpr(text)


def nested(depth):
    opening = "{ lambda ; a:f32[]. let b:f32[] = jit[name=f jaxpr="
    return (
        opening * depth
        + "{ lambda ; a:f32[]. let b:f32[] = sin a in (b,) }"
        + "] a in (b,) }" * depth
    )


def chained(length, calls):
    """Hoisted jaxprs, each of which calls the next."""
    lines = [
        f"let f{n} = {{ lambda ; a:f32[]. let "
        + " ".join(f"{name}:f32[] = jit[name=f jaxpr=f{n + 1}] a" for name in "bc"[:calls])
        + " in (b,) } in"
        for n in range(length)
    ]
    last = f"let f{length} = {{ lambda ; a:f32[]. let in (a,) }} in"
    return "\n".join(
        [*lines, last, "{ lambda ; a:f32[]. let b:f32[] = jit[name=f jaxpr=f0] a in (b,) }"]
    )


def test_the_deepest_allowed_text_is_read():
    assert numlens.decompile_jaxpr(nested(40))(0.0) == 0


LIMITS = {
    "nested": (nested(41), "nested more than 40 deep"),
    "far too nested": (nested(5000), "nested more than 40 deep"),
    "brackets": ("{ lambda ; . let a:f32[] = f[x=" + "(" * 100_000, "nested more than 40 deep"),
    "long chain": (chained(2000, 1), "nested more than 40 deep"),
    "cycle": (chained(1, 1).replace("jaxpr=f1", "jaxpr=f0"), "nested more than 40 deep"),
    "doubling": (chained(30, 2), "more than 1,000,000 equations"),
    "long": ("x" * (MAX_CHARACTERS + 1), "longer than 20,000,000 characters"),
    "empty": (" \n", "it is empty"),
    "no jaxpr": ("{" * 5000, "holds no jaxpr"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(name):
    with pytest.raises(numlens.NumlensError, match=LIMITS[name][1]):
        numlens.decompile_jaxpr(LIMITS[name][0])


@pytest.mark.parametrize("name", ["print('x')", '"""', "a\\", "import os", "jnp", "f", "λ", "x;y"])
def test_names_stay_names(name):
    text = TEXT.replace("name=shift", f"name={name}").replace("k:key<fry>[]", "k:f32[]")
    program = numlens.decompile_jaxpr(text)
    assert "print(" not in program.source and "import os" not in program.source
    assert program(jnp.zeros(3), 0.0)[0] == -1.5
