"""A sweep's scores against k, and a map of the clusters. They need no display, and leave pyplot's state alone."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from kmbackend.display import showable
from kmbackend.glossary import SCORES, UNBOUNDED, variant_name
from kmbackend.numerics.metrics import METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

Row = Mapping[str, Any]
Variant = tuple[str, bool]  # a metric, and whether rows were scaled to unit length

INK = "#1c2430"
FAINT = "#5d6877"
GRID = "#e6e9ee"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")  # apart for colour-blind readers too
EXTERNAL: dict[str, dict[str, Any]] = {
    "precision": {"color": COLOURS[0], "marker": "^"},
    "recall": {"color": COLOURS[1], "marker": "v"},
    "f1": {"color": INK, "marker": "o", "linewidth": 2.4},
    "purity": {"color": COLOURS[2], "marker": "s", "linestyle": ":"},
}
WIDTH = 11.0  # inches
MAX_MARKERS = 30
MAX_LEGEND = 20


def sweep_figure(
    rows: Sequence[Row], best_k: int | Mapping[Variant, int | None] | None = None, title: str | None = None
) -> Figure:
    """Draw `rows`, each with `k`, `metric`, `normalize`, `objective` and its scores by name.

    Each metric and normalisation gets a panel of scores against the classes, if there are any, and a line in each
    panel of internal scores. A single k has no curves, and is drawn as bars.
    """
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.07)
    variants: dict[Variant, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["k"]):
        variants.setdefault((row["metric"], bool(row["normalize"])), []).append(row)
    best = best_k if isinstance(best_k, Mapping) else dict.fromkeys(variants, best_k)
    tall = len({normalize for _, normalize in variants})
    if len({row["k"] for row in rows}) == 1:
        figure = Figure((WIDTH, 0.6 + 2.8 * tall), layout=layout)
        for variant, axes in _panels(figure.subfigures(squeeze=False)[0, 0], variants).items():
            _draw_bars(axes, variant, variants[variant][0])
    else:
        heights = [0.7 + 2.9 * tall, 3.2] if _has(rows, "f1") else [3.2]
        figure = Figure((WIDTH, 0.4 + sum(heights)), layout=layout)
        *upper, lower = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for part in upper:
            _draw_external(part, variants, best)
        _draw_internal(lower, variants, best)
    if title:
        figure.suptitle(title, x=0.008, ha="left", size=14, weight="bold", color=INK, parse_math=False, usetex=False)
    return showable(figure)


def map_figure(points: Any, labels: Any, marks: Sequence[tuple[Any, str]], equal: bool) -> Figure:
    """A dot for each row, coloured by its label. `marks` has each label's sign and name. `equal` gives one scale."""
    import numpy as np
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure((WIDTH, 5), layout="constrained")
    axes = figure.subplots()
    pairs = colormaps["tab20"](range(20))
    palette = np.concatenate([pairs[::2], pairs[1::2]])  # the strong colours first
    x, y = points.T
    axes.scatter(x, y, c=palette[labels % len(palette)], s=22 if len(points) < 500 else 9, linewidths=0)
    shown, sizes = np.unique(labels, return_counts=True)
    for cluster in np.sort(shown[np.argsort(-sizes, kind="stable")[:MAX_LEGEND]]).tolist():
        colour = palette[cluster % len(palette)]
        sign, name = marks[cluster]
        axes.plot([], [], "o", color=colour, label=f"{sign}  {name[:50]}")
        ring = {"boxstyle": "circle", "facecolor": "white", "edgecolor": colour}
        axes.text(
            np.median(x[labels == cluster]),
            np.median(y[labels == cluster]),
            str(sign),
            ha="center",
            va="center",
            bbox=ring,
        )
    for text in figure.legend(loc="outside right upper", frameon=False).get_texts():
        text.set(parse_math=False, usetex=False)
    if equal:
        axes.set_aspect("equal", "datalim")
    axes.set(xticks=[], yticks=[])
    return showable(figure)


def _values(rows: Sequence[Row], name: str) -> list[float]:
    """NaN, which leaves a gap, where a score is undefined or infinite."""
    values = (row.get(name) for row in rows)
    return [value if value is not None and math.isfinite(value) else math.nan for value in values]


def _has(rows: Sequence[Row], name: str) -> bool:
    return not all(map(math.isnan, _values(rows, name)))


def _panels(part: SubFigure, variants: Mapping[Variant, Any]) -> dict[Variant, Axes]:
    """A column for each metric and a row for each normalisation."""
    metrics = list(dict.fromkeys(metric for metric, _ in variants))
    norms = list(dict.fromkeys(norm for _, norm in variants))
    grid = part.add_gridspec(len(norms), len(metrics))
    return {
        (metric, norm): part.add_subplot(grid[norms.index(norm), metrics.index(metric)]) for metric, norm in variants
    }


def _dress(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", size=10.5, color=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#aab2bd")
    axes.tick_params(labelsize=8.5, labelcolor=FAINT, color="#aab2bd")
    axes.set_axisbelow(True)


def _k_axis(axes: Axes, ks: list[int], most_ticks: int, best_k: int | None) -> None:
    steps = [b - a for a, b in pairwise(ks)] or [1]
    margin = 0.04 * max(ks[-1] - ks[0], 1)
    axes.set_xlim(ks[0] - margin, ks[-1] + margin)
    if len(ks) <= most_ticks and min(steps) * 14 >= ks[-1] - ks[0]:
        axes.set_xticks(ks)
    elif max(steps) >= 4 * min(steps) and ks[-1] >= 10 * ks[0]:  # steps that grow would crowd the small values
        axes.set_xlim(ks[0] / 1.15, ks[-1] * 1.15)
        axes.set_xscale("log")
        round_ks = [digit * 10**power for power in range(10) for digit in ((1, 2, 5) if most_ticks > 10 else (1, 3))]
        ticks = [k for k in round_ks if ks[0] <= k <= ks[-1]]
        axes.set_xticks(ticks, [f"{k:,}" for k in ticks])
        axes.minorticks_off()
    else:
        axes.locator_params("x", nbins=most_ticks // 2, integer=True)
    axes.set_xlabel("Number of clusters, k", size=9, color=FAINT)
    axes.grid(axis="y", color=GRID)
    if best_k is not None:
        axes.axvline(best_k, color="#f7e3a1", linewidth=9, zorder=0.6)


def _legend(part: SubFigure, axes: Axes, heading: str, entries: bool) -> None:
    part.suptitle(heading, x=0.008, ha="left", size=11.5, color=FAINT)
    if entries:
        handles, labels = axes.get_legend_handles_labels()
        columns = len(labels) if len(labels) <= 6 else 4
        part.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def _draw_external(part: SubFigure, variants: dict[Variant, list[Row]], best: Mapping[Variant, int | None]) -> None:
    for variant, axes in _panels(part, variants).items():
        rows = variants[variant]
        k = best.get(variant)
        ks = [row["k"] for row in rows]
        for name, style in EXTERNAL.items():
            axes.plot(
                ks, _values(rows, name), markersize=4.5 * (len(ks) <= MAX_MARKERS), label=SCORES[name].title, **style
            )
        found = "".join(f": k = {k}, F1 {row['f1']:.3f}" for row in rows if row["k"] == k and _has([row], "f1"))
        _dress(axes, variant_name(*variant) + found)
        _k_axis(axes, ks, 15, k)
        axes.set_ylim(0, 1.04)
    heading = "Agreement with the classes"
    if any((metric, not norm) in variants for metric, norm in variants if METRICS[metric].unit):
        heading += " (cosine ignores a row's length, so its two panels are the same by construction)"
    _legend(part, axes, heading, entries=True)


def _draw_internal(part: SubFigure, variants: dict[Variant, list[Row]], best: Mapping[Variant, int | None]) -> None:
    names = [name for name in SCORES if SCORES[name].hint and any(_has(rows, name) for rows in variants.values())]
    metrics = list(dict.fromkeys(metric for metric, _ in variants))
    several = len(variants) > 1
    ks = sorted({row["k"] for rows in variants.values() for row in rows})
    agreed = next(iter(best.values())) if len(set(best.values())) == 1 else None
    for name, axes in zip(names, part.subplots(1, len(names), squeeze=False)[0], strict=True):
        title = SCORES[name].title
        hint = SCORES[name].hint
        for (metric, normalize), rows in variants.items():
            values = _values(rows, name)
            if name == "objective" and several:  # each metric has its own unit
                peak = max(map(abs, values)) or 1.0
                values = [value / peak for value in values]
                hint = "as a share of its largest"
            axes.plot(
                [row["k"] for row in rows],
                values,
                "--o" if normalize and several else "-o",
                markersize=3.5 * (len(rows) <= MAX_MARKERS),
                color=COLOURS[metrics.index(metric) % len(COLOURS)],
                label=variant_name(metric, normalize),
            )
        _dress(axes, f"{title}\n")
        axes.annotate(hint, (0, 1), (0, 6), xycoords="axes fraction", textcoords="offset points", size=8.5, color=FAINT)
        _k_axis(axes, ks, 10, agreed)
        axes.locator_params("y", nbins=5)
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.6g}")
    band = f"; the band marks the suggested k = {agreed}" if agreed else ""
    _legend(part, axes, f"Shape of the clusters{band}", entries=several)


def _draw_bars(axes: Axes, variant: Variant, row: Row) -> None:
    shown = {SCORES[name].title: row[name] for name in SCORES if name not in UNBOUNDED and _has([row], name)}
    bars = axes.barh(list(shown), list(shown.values()), height=0.6, color=COLOURS[0])
    axes.bar_label(bars, fmt="%.3f", padding=4, size=9, color=INK)
    _dress(axes, f"{variant_name(*variant)}: k = {row['k']}, objective {row['objective']:,.6g}")
    axes.set_xlim(1.3 * min([0.0, *shown.values()]), 1.14)
    axes.set_ylim(max(len(shown), 3) - 0.5, -0.5)
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1])
    axes.grid(axis="x", color=GRID)
