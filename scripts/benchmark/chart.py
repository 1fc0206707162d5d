"""Objective against time: a panel for each row, and in it a line for each library through its settings."""

from typing import Any

from scripts.benchmark.measuring import Result
from scripts.benchmark.rows import Row

MOST_PANELS = 3
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#5d6877", "#56b4e9", "#1c2430")
MARKERS = "osD^vP*X"
LINEAR_BELOW = 0.1  # per cent; the axis is logarithmic above


def draw(results: dict[Row, list[Result]], path: str) -> None:
    """Draw the rows with the most contenders."""
    from matplotlib.figure import Figure

    judged = [row for row, found in results.items() if all(result.objectives for result in found)]
    if not judged:
        raise SystemExit("no row has objectives to draw")
    rows = sorted(judged, key=lambda row: -len(results[row]))[:MOST_PANELS]
    libraries = list(dict.fromkeys(_library(result) for row in rows for result in results[row]))
    figure = Figure(figsize=(max(7, 3.7 * len(rows)), 4.2), layout="constrained")
    panels = figure.subplots(1, len(rows), squeeze=False, sharey=True)[0]
    lines = {}
    for row, axes in zip(rows, panels, strict=True):
        lines |= _panel(axes, results[row], libraries)
        axes.set_title(row.name.removesuffix(" default"), loc="left", size=10)
    panels[0].set_ylabel("Objective over the lowest")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=2 * len(rows), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def _library(result: Result) -> str:
    return result.name.partition(", ")[0]


def _panel(axes: Any, results: list[Result], libraries: list[str]) -> dict[str, Any]:
    """Points are the first seed's objectives, which all contenders have, and are marked with their passes."""
    lowest = min(result.objectives[0] for result in results)
    lines = {}
    for place, library in enumerate(libraries):
        own = sorted((result for result in results if _library(result) == library), key=lambda result: result.seconds)
        if not own:
            continue
        points = [(result.seconds, 100 * (result.objectives[0] / lowest - 1)) for result in own]
        style = {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}
        (lines[library],) = axes.plot(*zip(*points, strict=True), **style)
        for result, point in zip(own, points, strict=True):
            setting = result.name.partition(", ")[2].partition(" ")[0] or "default" * (len(own) > 1)
            axes.annotate(setting, point, (5, 4), textcoords="offset points", size=8, color=style["color"])
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=LINEAR_BELOW, linscale=0.5)
    axes.set_xlabel("Seconds")
    axes.margins(x=0.12)
    axes.locator_params("x", subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.grid(color="#e6e9ee")
    axes.spines[["top", "right"]].set_visible(False)
    return lines
