"""The sizes that some weights had, over a run of any length."""

from numlens._explain.divergence import Magnitude

_KEPT = 400  # Readings. Beyond this, every other one of the older half is dropped.


class History:
    """Every reading of the latest steps, and fewer of the earlier ones."""

    def __init__(self) -> None:
        self._readings: list[Magnitude] = []

    def add(self, step: int, size: float) -> None:
        self._readings.append(Magnitude(step, size))
        if len(self._readings) > _KEPT:
            del self._readings[1 : _KEPT // 2 : 2]

    def until(self, step: int) -> list[Magnitude]:
        """One reading for each step up to this one, the largest, in order."""
        largest = dict(sorted(self._readings))
        return [Magnitude(*reading) for reading in largest.items() if reading[0] <= step]
