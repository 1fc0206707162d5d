"""report.html: one file with no script, which asks the network for nothing."""

import base64
import colorsys
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from kmbackend.plots import SCORES, variant_name
from kmbackend.report import wording
from kmbackend.report.cluster_map import cluster_map
from kmbackend.report.explanations import Cluster
from kmbackend.report.findings import Findings
from kmbackend.version import __version__

MAX_CARDS = 200
MAX_LEGEND = 20
MAX_HEAT_CLASSES = 60
MAX_HEAT_CLUSTERS = 40
MAP_WIDTH = 680
MAP_HEIGHT = 500
MAP_MARGIN = 20
COLOURS = "#2672b8 #e07020 #2c9a5e #c8434f #8660b8 #13939f #cf62a6 #8c6242 #94961f #5f6b7d".split()  # noqa: SIM905


def render_page(findings: Findings, figure: bytes) -> str:
    """The page, with `figure`, a PNG of the sweep, inside it."""
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": wording.number, "percent": wording.percent, "excerpt": wording.excerpt}
    environment.filters |= {"counted": wording.count, "contrast": wording.contrast, "grouped": "{:,}".format}
    environment.filters["sentence"] = wording.sentence
    environment.filters["prevalence"] = wording.prevalence
    environment.globals |= {"score": wording.score, "variant_name": variant_name, "colour": _colour}
    rows = findings.rows()
    largest = sorted(findings.explanation.clusters, key=lambda cluster: -cluster.size)
    return environment.get_template("report.html").render(
        f=findings,
        version=__version__,
        figure=base64.b64encode(figure).decode(),
        cards=largest[:MAX_CARDS],
        legend=largest[:MAX_LEGEND],
        map=_map(findings, largest[:MAX_LEGEND]),
        heat=_heat(findings, largest),
        scores={name: words for name, words in SCORES.items() if any(r.get(name) is not None for r in rows)},
        options={f"--{name.replace('_', '-')}": _option(value) for name, value in findings.options.items()},
    )


def _colour(cluster: int) -> str:
    if cluster < len(COLOURS):
        return COLOURS[cluster]
    channels = colorsys.hls_to_rgb(cluster * 0.381966 % 1, (0.3, 0.5, 0.4)[cluster % 3], 0.6)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _option(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return wording.excerpt(", ".join(map(str, value)) if isinstance(value, list) else value, 300)


def _map(findings: Findings, marked: list[Cluster]) -> dict[str, Any]:
    labels = findings.explanation.assignment.labels
    flat = cluster_map(findings.prepared.rows, findings.run, labels, **findings.resources)
    points = _to_pixels(flat.points, equal=flat.method != "columns")
    shown = labels[flat.rows]
    dots = [
        (x, y, cluster, findings.row_name(row), findings.row_text(row, 80))
        for (x, y), cluster, row in zip(points.round(1).tolist(), shown.tolist(), flat.rows.tolist(), strict=True)
    ]
    middles = {c.cluster: points[shown == c.cluster] for c in marked}
    return {
        "width": MAP_WIDTH,
        "height": MAP_HEIGHT,
        "method": flat.method,
        "radius": 4 if len(dots) < 500 else 2.6,
        # Mixed, so that no cluster is drawn over the others.
        "dots": [dots[at] for at in np.random.default_rng(0).permutation(len(dots))],
        "marks": [(cluster, *np.median(at, axis=0).round(1).tolist()) for cluster, at in middles.items() if len(at)],
    }


def _to_pixels(points: np.ndarray, equal: bool) -> np.ndarray:
    low = points.min(axis=0)
    high = points.max(axis=0)
    size = np.array([MAP_WIDTH, MAP_HEIGHT])
    per_pixel = (high - low) / (size - 2 * MAP_MARGIN)
    per_pixel = np.full(2, per_pixel.max()) if equal else per_pixel
    return size / 2 + (points - (low + high) / 2) / np.where(per_pixel > 0, per_pixel, 1) * [1, -1]


def _heat(findings: Findings, largest: list[Cluster]) -> dict[str, Any] | None:
    """The contingency table's largest classes and clusters, with clusters ordered so that matches run diagonally."""
    cells = findings.run.cells
    if cells is None:
        return None
    sizes = cells.class_sizes
    classes = np.sort(np.argsort(-sizes, kind="stable")[:MAX_HEAT_CLASSES]).tolist()
    places = zip(cells.row.tolist(), cells.clusters[cells.column].tolist(), strict=True)
    counts = dict(zip(places, cells.count.tolist(), strict=True))
    clusters = [cluster.cluster for cluster in largest[:MAX_HEAT_CLUSTERS]]
    clusters.sort(key=lambda cluster: max(classes, key=lambda row: counts.get((row, cluster), 0)))
    return {
        "clusters": clusters,
        "rows": [(cells.classes[row], int(sizes[row]), [counts.get((row, c), 0) for c in clusters]) for row in classes],
        "whole": len(classes) == len(sizes) and len(clusters) == len(largest),
    }
