"""The difference against the step and against the layer, for the HTML page."""

from collections.abc import Sequence

from numlens._compare.gaps import Aspect, Gap
from numlens._compare.records import LOOSE, RecordedModule
from numlens._report.plot import Plot

_SERIES = {Aspect.OUTPUT: "outputs", Aspect.GRADIENT: "gradients", Aspect.WEIGHTS: "weights"}
_MOST_POINTS = 256  # With more steps, each point has the largest difference of several.

_Point = dict[Aspect, float]


class StepCurves:
    def __init__(self) -> None:
        self._points: list[tuple[int, _Point]] = []
        self._stride = 1

    def add(self, step: int, gaps: Sequence[Gap]) -> None:
        if not self._points or step - self._points[-1][0] >= self._stride:
            if len(self._points) == _MOST_POINTS:
                halves = zip(self._points[::2], self._points[1::2], strict=True)
                self._points = [(first, _larger(one, other)) for (first, one), (_, other) in halves]
                self._stride *= 2
            self._points.append((step, {}))
        _include(self._points[-1][1], gaps)

    def plot(self, rtol: float) -> Plot:
        return Plot(
            title="The largest relative difference, by step",
            positions=[f"step {step}" for step, _ in self._points],
            series=_series([point for _, point in self._points]),
            tolerance=rtol,
        )


def layer_plot(
    step: str, gaps: Sequence[Gap], modules: Sequence[RecordedModule], rtol: float
) -> Plot:
    """The modules come in the order in which their outputs are made."""
    points: dict[int, _Point] = {}
    for gap in sorted(
        (x for x in gaps if x.aspect in _SERIES), key=lambda x: x.aspect is not Aspect.OUTPUT
    ):
        _include(points.setdefault(gap.module, {}), [gap])
    return Plot(
        title=f"The relative difference at {step}, by layer",
        positions=[
            "other weights" if n == LOOSE else modules[n].path or modules[n].root for n in points
        ],
        series=_series(list(points.values())),
        tolerance=rtol,
        has_long_names=True,
    )


def _include(point: _Point, gaps: Sequence[Gap]) -> None:
    for gap in gaps:
        if gap.aspect in _SERIES and gap.decides:
            point[gap.aspect] = max(point.get(gap.aspect, 0.0), gap.distance)


def _larger(one: _Point, other: _Point) -> _Point:
    return {aspect: max(one.get(aspect, 0.0), other.get(aspect, 0.0)) for aspect in one | other}


def _series(points: Sequence[_Point]) -> dict[str, list[float | None]]:
    return {name: [point.get(aspect) for point in points] for aspect, name in _SERIES.items()}
