"""The report's plots, as SVG whose text stays text. Margins are fixed, as a layout engine draws everything twice."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from sklearn.metrics import precision_recall_curve

from actrec.reporting.analysis import Analysis
from actrec.reporting.curves import Curve, mean_curve
from actrec.reporting.sheets import Sheet

_INK, _GREY, _GRID, _BLUE, _ORANGE = "#1c2733", "#66727f", "#e6eaee", "#2166ac", "#d9730d"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "actrec",  # the same run gives the same page
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c5ccd3",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": _GREY,
    "grid.color": _GRID,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_LONGEST_NAME = 18
_LEAST_SECONDS = 1e-4  # the axis is logarithmic
P = ParamSpec("P")


def _svg(draw: Callable[P, Axes]) -> Callable[P, Markup]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Markup:
        text = io.StringIO()
        with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser sets text
            figure = draw(*args, **kwargs).get_figure(root=True)
            assert figure is not None
            figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return Markup("<svg" + text.getvalue().partition("<svg")[2])

    return render


def _axes(width: float, height: float, left: float = 0.5) -> Axes:
    """Sizes in inches."""
    figure = Figure((width, height), facecolor="none")
    return figure.add_axes((left / width, 0.42 / height, 1 - (left + 0.15) / width, 1 - 0.52 / height), fc="none")


@_svg
def scores(names: Sequence[str], bars: Sequence[tuple[Analysis, str]]) -> Axes:
    """A dot for each (run, stage), on the line of its interval."""
    axes = _axes(4.2, 0.6 + 0.29 * len(bars), left=0.3 + 0.07 * min(max(map(len, names)), _LONGEST_NAME))
    for row, (analysis, stage) in enumerate(bars):
        colour = _ORANGE if stage in analysis.run.manifest["fusions"] else _BLUE
        if interval := analysis.intervals[stage]:
            ends = 100 * np.array(interval)
            axes.plot(ends, [row, row], color=colour, alpha=0.3, lw=7, solid_capstyle="butt", clip_on=False)
        if (score := analysis.results["scores"][stage]) is not None:
            axes.plot(100 * score, row, "o", color=colour, markersize=7, clip_on=False)
    shown = [name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :] for name in names]
    axes.set_yticks(range(len(bars)), shown, color=_INK)
    low, high = axes.get_xlim()
    metrics = " or ".join(dict.fromkeys(analysis.results["metric"] for analysis, _ in bars))
    axes.set(xlim=(max(low, 0), min(high, 100)), ylim=(len(bars) - 0.5, -0.5), xlabel=f"test {metrics}, %")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(False, axis="y")
    return axes


@_svg
def cost(analysis: Analysis, subsets: Sheet) -> Axes:
    """Each branch alone, and the subsets by their row in the table."""
    axes, results = _axes(4.6, 3.3), analysis.results
    for branch in analysis.weights:
        place = max(results["seconds_per_clip"][branch], _LEAST_SECONDS), 100 * (results["scores"][branch] or 0)
        axes.plot(*place, "o", color=_BLUE, markersize=4, alpha=0.6)
    places = np.array([(row[2], row[4]) for row in subsets.rows], float).clip(min=_LEAST_SECONDS)
    axes.plot(*places.T, "o-", color=_ORANGE, markersize=12, lw=1.2, clip_on=False)
    for row, (seconds, score) in zip(subsets.rows, places, strict=True):
        axes.text(seconds, score, str(row[0]), color="white", ha="center", va="center_baseline", size=8, weight="bold")
    axes.set(xscale="log", xlabel="seconds a clip", ylabel=f"test {results['metric']}, %")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return axes


@_svg
def learning(losses: list[Curve], validation: list[Curve]) -> Axes:
    """A faint line for each fit and a strong one for their mean. Loss is on the left axis."""
    left = _axes(3.0, 1.9, left=0.42)
    left.set_position(left.get_position().shrunk(0.91, 1))
    right = left.twinx()
    percent = [{epoch: 100 * value for epoch, value in curve.items()} for curve in validation]
    for axes, curves, colour, marker in ((left, losses, _BLUE, ""), (right, percent, _ORANGE, "o")):
        lines = [list(curve.items()) for curve in curves]
        axes.add_collection(LineCollection(lines, colors=colour, alpha=0.2, linewidths=0.7, clip_on=False))
        mean = mean_curve(curves)
        dots = marker if len(mean) > 1 else "o"
        axes.plot(list(mean), list(mean.values()), color=colour, marker=dots, markersize=3, lw=1.8, clip_on=False)
        axes.tick_params("y", colors=colour)
    left.set(xlabel="epoch", xlim=(0, None), ylim=(0, None))
    left.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    left.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    left.grid(False)
    left.set_zorder(1)  # above the other axes' grid
    right.set(ylim=(0, 100), yticks=[0, 25, 50, 75, 100] if validation else [])
    return left


@_svg
def calibration(analysis: Analysis) -> Axes:
    stated, true, sizes = analysis.calibration
    axes = _axes(3.6, 3.1, left=0.55)
    axes.plot([0, 100], [0, 100], color=_GREY, lw=0.8, linestyle="--")
    areas = 12 + 260 * sizes / sizes.max(initial=1)
    axes.scatter(100 * stated, 100 * true, areas, _ORANGE, alpha=0.8, edgecolors="white", clip_on=False, zorder=3)
    axes.set(xlim=(0, 102), ylim=(0, 103), xlabel="stated confidence, %", ylabel="right, %")
    return axes


@_svg
def precision_recall(analysis: Analysis, index: int) -> Axes:
    targets = analysis.targets[:, index]
    precision, recall, _ = precision_recall_curve(targets, np.nan_to_num(analysis.probabilities[:, index]))
    axes = _axes(2.1, 1.75)
    axes.step(recall, precision, where="post", color=_ORANGE, lw=1.6, clip_on=False)
    axes.axhline(targets.mean(), color=_GREY, lw=0.8, linestyle="--")
    axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel="recall", ylabel="precision")
    return axes
