"""A sketch's distance is near the true one."""

import pytest
import torch

from numlens._compare.sketches import Sketch
from numlens._compare.tensors import Sketcher

CHANGES = {
    "noise": torch.randn_like,
    "a constant": torch.ones_like,
    "a bias": lambda x: torch.randn(x.shape[1]).expand_as(x),
    "one element": lambda x: torch.zeros_like(x).index_put((torch.tensor(1),) * 2, x.new_ones(())),
}


def distance(one, other):
    return Sketch.from_data(Sketcher().of(one).to_data()).distance(Sketcher().of(other))


@pytest.mark.parametrize("shape", [(2, 3), (64, 64), (1024, 256), (1500, 1001)])
@pytest.mark.parametrize("change", CHANGES)
def test_the_distance_is_within_a_factor_of_two(shape, change):
    torch.manual_seed(0)
    x = torch.randn(shape)
    step = CHANGES[change](x)
    assert 0.5e-4 < distance(x, x + 1e-4 * x.norm() / step.norm() * step) < 2e-4


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_layout_precision_and_masks(scale):
    torch.manual_seed(0)
    x = (torch.randn(300, 400) * scale).masked_fill(torch.rand(300, 400) < 0.1, -torch.inf)
    assert distance(x, x.T.contiguous().T) == 0
    assert 0 < distance(x, x.double()) < 1e-6
    assert 1e-3 < distance(x, x.bfloat16()) < 1e-2
    assert distance(x, x.nan_to_num(neginf=0)) == distance(x, x[1:]) == 1


def test_integers_have_no_tolerance():
    ids = torch.arange(100_000)
    assert distance(ids, ids.int()) < 1e-15
    assert distance(ids, ids.index_fill(0, torch.tensor(0), 1)) == 1
