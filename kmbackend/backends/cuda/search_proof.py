"""Small cases that the kernels of seeding and of the search must get right on a card, before a job uses them."""

from dataclasses import fields, replace

import numpy as np

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.blending import blend
from kmbackend.backends.cuda.proof import checking, compare
from kmbackend.backends.cuda.search import SearchKernels
from kmbackend.backends.protocol import Array, Averages, MoveRule, Totals
from kmbackend.numerics.costs import unit_rows
from kmbackend.numerics.exact_sums import ExactSum

CENTERS = 37  # more than a block's teams
COLUMNS = 261  # more than its threads
POINTS = 700


def prove_search(search: SearchKernels) -> None:
    """Raise a CardError unless the card gives each case's known answer."""
    for what, case in [("batches", _batches), ("averages", _blend), ("moves", _moves), ("starting rows", _seeding)]:
        with checking(search.backend.name, "search"):
            found, expected = case(search, np.random.default_rng(0))
            for own, wanted in zip(search.backend.fetch(*found), expected, strict=True):
                compare(what, own, wanted)


def _batches(search: SearchKernels, rng: np.random.Generator) -> tuple[list, list]:
    offsets = rng.integers(7, size=11)
    groups = np.arange(100)
    return [search.batch_table(700, 7, offsets)], [7 * groups + (offsets[groups % 11] + np.arange(7)[:, None]) % 7]


def _averages(search: SearchKernels, on_host: Averages) -> tuple[Averages, list, list]:
    """A copy on the card, and the arrays of both."""
    names = [field.name for field in fields(Averages) if isinstance(getattr(on_host, field.name), np.ndarray)]
    copies = {name: search.backend.asarray(getattr(on_host, name)) for name in names}
    return replace(on_host, **copies), list(copies.values()), [getattr(on_host, name) for name in names]


def _blend(search: SearchKernels, rng: np.random.Generator) -> tuple[list, list]:
    centers, axes, means = rng.normal(size=(3, CENTERS, COLUMNS))
    sizes, spans, mean_sizes = 5 * rng.random((3, CENTERS))
    on_host = Averages(centers, sizes, spans, axes, means=means, mean_sizes=mean_sizes, boost=1.5, decay=0.7, span=1)
    on_card, found, expected = _averages(search, on_host)
    limbs = ExactSum(np.ones(2), np.ones(2))
    totals = Totals(limbs, rng.normal(size=(2 * CENTERS, 2, COLUMNS)), rng.random((2 * CENTERS, 2)))
    for cosine in (False, True):
        search.blend(on_card, totals, cosine)
        blend(ArrayBackend(), on_host, totals, cosine)
    return found, expected


def _moves(search: SearchKernels, rng: np.random.Generator) -> tuple[list, list]:
    """The last center is next to the first, which is larger; only the second has an axis."""
    centers = rng.normal(size=(CENTERS, COLUMNS))
    centers[-1] = centers[0] + rng.normal(size=COLUMNS) / 100
    centers = unit_rows(np, centers)
    axes = np.zeros_like(centers)
    axes[1] = rng.normal(size=COLUMNS) / 100
    sizes = np.append(3.0, np.ones(CENTERS - 1))
    on_card, found, expected = _averages(search, Averages(centers, sizes, np.ones(CENTERS), axes))
    search.move_centers("cosine", on_card, MoveRule(most=5, gain_factor=1.0, kept_axis=0.25))
    moved = [centers[0] + (centers[-1] - centers[0]) / 4, centers[1] - axes[1], centers[1] + axes[1]]
    centers[[0, 1, -1]] = unit_rows(np, np.array(moved))
    axes[[1, -1]] = axes[1] / 4
    sizes[[1, -1]] = 0.5
    return found, expected


class _Line:
    """Stands for rows of one column, with no kernel of its own."""

    def __init__(self, search: SearchKernels, points: np.ndarray):
        self.backend = search.backend
        self.n = len(points)
        self.costs = (points[:, None] - points) ** 2

    def distances(self, centers: None, ids: Array) -> Array:
        return self.backend.asarray(self.costs[self.backend.to_host(ids)])


def _seeding(search: SearchKernels, rng: np.random.Generator) -> tuple[list, list]:
    line = _Line(search, rng.normal(size=POINTS))
    weights = rng.random(POINTS)
    uniform = rng.random((1, 2, 3))

    def draw(chances: np.ndarray, marks: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.cumsum(chances), marks * chances.sum(), side="right")

    first = draw(weights, uniform[0, 0])[0]
    candidates = draw(line.costs[first] * weights, uniform[0, 1])
    left = np.minimum(line.costs[first], line.costs[candidates]) * weights
    best = left.sum(axis=1).argmin()
    return list(search.greedy(line, weights, None, uniform, 0.0)), [np.array([first, candidates[best]]), left[best]]
