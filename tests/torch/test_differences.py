"""The measure of how far apart two results are."""

import numpy as np
import pytest

from numlens._torch.differences import relative_change


@pytest.mark.parametrize(
    ("one", "other", "change"),
    [
        ([4, 0], [4, 1], 0.25),
        ([0, np.nan, np.inf], [0, np.nan, np.inf], 0),
        ([1, np.nan], [1, 2], 1),
        ([1], [1, 1], 1),
        ([], [], 0),
        ([1e308], [-1e308], 2),
    ],
)
def test_relative_change(one, other, change):
    assert relative_change(np.array(one, float), np.array(other, float)) == change
