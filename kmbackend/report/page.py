"""report.html: one file with no script, which asks the network for nothing."""

import base64
import colorsys
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from kmbackend.glossary import SCORES, variant_name
from kmbackend.report import wording
from kmbackend.report.cluster_map import cluster_map
from kmbackend.report.explanations import Cluster
from kmbackend.report.findings import Findings
from kmbackend.report.summary import headline, key_points, noun_of
from kmbackend.version import __version__

MAX_CARDS = 300
MAX_MARKS = 60
MARK_ROOM = 42  # between the middles of two marks on the map, which grow on a phone
MAX_HEAT_CLASSES = 60
MAX_HEAT_CLUSTERS = 40
MAP_WIDTH = 680
MAP_HEIGHT = 500
MAP_MARGIN = 20
COLOURS = "#2672b8 #e07020 #2c9a5e #c8434f #8660b8 #13939f #cf62a6 #8c6242 #94961f #5f6b7d #3f3f9e #b8860b".split()  # noqa: SIM905


class Entry(NamedTuple):
    """A cluster or a group, in the map's legend."""

    number: int
    mark: str
    anchor: str
    name: str
    share: float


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
    environment.filters["quote"] = wording.quote
    environment.filters["prevalence"] = wording.prevalence
    environment.globals |= {"score": wording.score, "variant_name": variant_name}
    rows = findings.rows()
    largest = sorted(findings.explanation.clusters, key=lambda cluster: -cluster.size)
    cards = largest[:MAX_CARDS]
    carded = {cluster.cluster for cluster in cards}
    # What the map and its legend show: the groups if there are any, and else the clusters.
    legend = [
        Entry(place, group.letter, f"group-{group.letter}", group.name, group.share)
        for place, group in enumerate(findings.groups)
    ] or [
        Entry(c.cluster, str(c.cluster), f"cluster-{c.cluster}", findings.names[c.cluster], c.share)
        for c in cards
        if c.size
    ]
    return environment.get_template("report.html").render(
        f=findings,
        version=__version__,
        figure=base64.b64encode(figure).decode(),
        noun=noun_of(findings),
        headline=headline(findings),
        points=key_points(findings),
        cards=cards,
        groups=[(group, [c for c in group.clusters if c.cluster in carded]) for group in findings.groups],
        legend=legend,
        colour=_colour,
        colour_of=lambda cluster: _colour(int(findings.owners[cluster])),
        map=_map(findings, legend, cards),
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


def _map(findings: Findings, legend: list[Entry], cards: list[Cluster]) -> dict[str, Any]:
    labels = findings.explanation.assignment.labels
    owners = findings.owners
    groups = owners if findings.groups else None
    flat = cluster_map(findings.prepared.rows, findings.run, labels, groups, **findings.resources)
    points = _to_pixels(flat.points, flat.equal)
    shown = labels[flat.rows]
    dots = [(x, y, owner) for (x, y), owner in zip(points.round(1).tolist(), owners[shown].tolist(), strict=True)]
    members = {(entry.mark, entry.number): points[owners[shown] == entry.number] for entry in legend}
    if flat.method == "columns" and len(cards) <= MAX_MARKS:  # on their own plane, even many clusters lie apart
        members = {(str(c.cluster), int(owners[c.cluster])): points[shown == c.cluster] for c in cards}
    middles = {key: np.median(at, axis=0) for key, at in members.items() if len(at)}
    places = _spread(np.array(list(middles.values()))).round(1).tolist()
    return {
        "width": MAP_WIDTH,
        "height": MAP_HEIGHT,
        "method": flat.method,
        "radius": 4 if len(dots) < 500 else 2.6,
        # Mixed, so that no cluster is drawn over the others.
        "dots": [dots[at] for at in np.random.default_rng(0).permutation(len(dots))],
        "marks": [(*key, *place) for key, place in zip(middles, places, strict=True)],
    }


def _spread(marks: np.ndarray) -> np.ndarray:
    """Marks that would cover each other, pushed apart."""
    marks = marks + np.random.default_rng(0).normal(0, 0.01, marks.shape)
    for _ in range(50):
        offsets = marks[:, None] - marks
        lengths = np.maximum(np.linalg.norm(offsets, axis=2, keepdims=True), 1e-9)
        marks += (offsets / lengths * np.maximum(MARK_ROOM - lengths, 0)).sum(axis=1) / 3
        marks = marks.clip(MAP_MARGIN, [MAP_WIDTH - MAP_MARGIN, MAP_HEIGHT - MAP_MARGIN])
    return marks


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
