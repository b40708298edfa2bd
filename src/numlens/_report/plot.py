"""A plot of relative differences, on a logarithmic scale, laid out for the HTML page's SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

_MOST_TICKS = 8
_MOST_NAMES = 40  # Along the horizontal axis, where the positions have names.
_LONGEST_NAME = 28


class PlotPoint(NamedTuple):
    x: float
    y: float
    text: str


@dataclass(frozen=True, kw_only=True)
class Plot:
    """Each series has a value for some of the positions. Zero gets a row below the scale."""

    width: ClassVar[int] = 1000
    left: ClassVar[int] = 110
    top: ClassVar[int] = 16
    bottom: ClassVar[int] = 236

    title: str
    positions: Sequence[str]
    series: Mapping[str, Sequence[float | None]]
    tolerance: float = 0.0
    has_long_names: bool = False

    @property
    def height(self) -> int:
        return self.bottom + (150 if self.has_long_names else 34)

    def points(self, name: str) -> list[PlotPoint]:
        scale = self._exponents()
        return [
            PlotPoint(
                self._x(place),
                self._y(value, scale),
                f"{self.positions[place]}, {name}: {value:.1e}",
            )
            for place, value in enumerate(self.series[name])
            if value is not None
        ]

    def tolerance_y(self) -> float:
        return self._y(self.tolerance, self._exponents())

    def y_ticks(self) -> list[PlotPoint]:
        scale = self._exponents()
        stride = math.ceil(len(scale) / _MOST_TICKS)
        ticks = [PlotPoint(self.left, self._y(10.0**n, scale), f"1e{n}") for n in scale[::-stride]]
        return [*ticks, PlotPoint(self.left, self.bottom, "equal")]

    def x_ticks(self) -> list[PlotPoint]:
        stride = math.ceil(
            len(self.positions) / (_MOST_NAMES if self.has_long_names else _MOST_TICKS)
        )
        names = [x if len(x) <= _LONGEST_NAME else f"…{x[-_LONGEST_NAME:]}" for x in self.positions]
        return [
            PlotPoint(self._x(n), self.bottom + 18, names[n])
            for n in range(0, len(names), stride or 1)
        ]

    def _exponents(self) -> range:
        values = [x for each in (*self.series.values(), [self.tolerance]) for x in each if x]
        low, high = min(values, default=1e-7), max(values, default=1.0)
        return range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)

    def _x(self, place: int) -> float:
        return round(self.left + (place + 0.5) / len(self.positions) * (self.width - self.left), 1)

    def _y(self, value: float, scale: range) -> float:
        if not value:
            return self.bottom
        share = (scale[-1] - math.log10(value)) / len(scale)
        return round(self.top + share * (self.bottom - self.top), 1)
