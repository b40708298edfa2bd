"""The cases with which JAX tests its own primitives: one from each group, or all of them."""

import random
import warnings
from collections import defaultdict

import jax
import numpy as np
import pytest

import numlens
from tests.decompile.checks import assert_same

GROUPS = defaultdict(list)
for harness in pytest.importorskip("jax._src.internal_test_util.test_harnesses").all_harnesses:
    if harness.filter("cpu"):
        GROUPS[harness.group_name].append(harness)


def check(harness):
    args = harness.dyn_args_maker(np.random.RandomState(0))
    with warnings.catch_warnings(action="ignore"):
        expected = harness.dyn_fun(*args)
        program = numlens.decompile(harness.dyn_fun)(*args)
        # A contraction may sum in another order.
        tolerance = 2e-2 if harness.group_name in ("dot_general", "einsum") else 0
        assert_same(expected, program(*args), tolerance)


@pytest.mark.parametrize("group", sorted(GROUPS))
def test_one_case_of_each_group(group):
    check(random.Random(group).choice(sorted(GROUPS[group], key=lambda harness: harness.name)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("group", sorted(GROUPS))
def test_every_case(group):
    jax.clear_caches()
    for harness in GROUPS[group]:
        check(harness)
