"""The table of metrics. It imports no numerical library, since `kmb --help` reads it."""

from typing import Literal, NamedTuple, get_args

Cost = Literal["euclidean", "manhattan", "cosine"]
Center = Literal["mean", "median"]

COSTS: tuple[Cost, ...] = get_args(Cost)
"""What the back ends compute. A kernel knows each by its place here."""


class Metric(NamedTuple):
    """What a value of the option `metric` means."""

    cost: Cost
    centers: tuple[Center, ...]  # those that it allows, with the default first
    unit: bool = False  # whether rows always count as scaled to unit length
    similarity: bool = False  # whether results give 1 - cost, so that more is nearer


METRICS = {
    "euclidean": Metric("euclidean", ("mean",)),
    "manhattan": Metric("manhattan", ("median", "mean")),
    "cosine": Metric("cosine", ("mean",), unit=True),
    "cosine-similarity": Metric("cosine", ("mean",), unit=True, similarity=True),
}
