"""The picture of a repair: relative error against input, before and after."""

import io
import textwrap
from collections.abc import Callable, Sequence
from math import ceil, floor, log10
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes as PlotAxes
from matplotlib.figure import Figure

from numlens._errors import NumlensError
from numlens._explain.faults import Repair
from numlens._explain.report import line_of
from numlens._files import write_files
from numlens._stabilize.search.error_curve import ErrorCurve
from numlens._terminal import printable

FORMATS = ("png", "svg", "pdf")
_BEFORE, _AFTER, _GUIDE = "#d55e00", "#0072b2", "#666666"
_NOT_FINITE = 100.0  # The height at which a NaN or an infinity is drawn.
_MOST_PANELS = 6


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower().removeprefix(".")) not in FORMATS:
        raise NumlensError(f"cannot draw {path}: end its name with .png, .svg or .pdf.")
    return suffix


def save_plot(path: Path, panels: Sequence[tuple[Repair, Callable[[], ErrorCurve]]]) -> None:
    """One panel for each of the first few repairs."""
    format_, count = format_of(path), min(len(panels), _MOST_PANELS)
    figure = Figure(figsize=(8, 0.4 + 3.6 * count), layout="constrained")
    for number, (repair, sweep) in enumerate(panels[:count], 1):
        _panel(figure.add_subplot(count, 1, number), repair, sweep())
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=format_, dpi=130)
    write_files({path: image.getvalue()})


def _panel(axes: PlotAxes, repair: Repair, sweep: ErrorCurve) -> None:
    lowest = sweep.eps / 8  # Where an exact result is drawn.
    curves = (("before", sweep.before, _BEFORE, "x", 26), ("after", sweep.after, _AFTER, "o", 9))
    for label, errors, colour, marker, size in curves:
        heights = np.where(np.isinf(errors), _NOT_FINITE, np.clip(errors, lowest, 1))
        axes.scatter(sweep.inputs, heights, size, colour, marker=marker, label=label, linewidths=1)
    axes.axhline(sweep.eps, color=_GUIDE, linestyle=":", linewidth=1, label="one rounding")
    axes.axvline(sweep.failing, color=_GUIDE, linestyle="--", linewidth=1, label="failing input")

    sizes = np.abs(sweep.inputs[sweep.inputs != 0])
    first, last = ceil(log10(sizes.min())), floor(log10(sizes.max()))
    stride = max(1, ceil((last - first) / 4))
    axes.set_xscale("symlog", linthresh=sizes.min(), linscale=stride / 2)
    low, high, room = sweep.inputs[0], sweep.inputs[-1], sizes.min() / 4
    axes.set_xlim(min(1.5 * low, low / 1.5) or -room, max(1.5 * high, high / 1.5) or room)
    ticks = 10.0 ** np.arange(last, first - 1, -stride)
    axes.set_xticks([x for x in (*-ticks, 0, *ticks) if sweep.inputs[0] <= x <= sweep.inputs[-1]])
    axes.set_yscale("log")
    powers = range(-2, floor(log10(lowest)), -max(2, round(-log10(lowest) / 5)))
    labels = ["nan, inf", "1 or more", *(f"$10^{{{power}}}$" for power in powers)]
    axes.set_yticks([_NOT_FINITE, 1, *(10.0**power for power in powers)], labels)
    axes.set_ylim(lowest / 3, _NOT_FINITE * 4)
    axes.minorticks_off()
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)

    fault = repair.fault
    title = printable(f"{line_of(fault)}: {fault.message}")
    axes.set_title(textwrap.fill(title, 80), loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(printable(sweep.label), parse_math=False)
    axes.set_ylabel("relative error")
