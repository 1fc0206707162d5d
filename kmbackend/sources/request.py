"""What a job asks of its source."""

from typing import Any, NamedTuple

import numpy as np

from kmbackend.backends.protocol import Geometry
from kmbackend.numerics.metrics import METRICS, Center
from kmbackend.options import Options


class Request(NamedTuple):
    """What a caller of `open_source` asks for."""

    options: Options
    geometry: Geometry
    sample_weight: Any
    work: float  # for each stored value
    keep: np.ndarray | None
    fitting: bool

    @property
    def medians(self) -> bool:
        """Whether the job will find medians."""
        return self.fitting and self.geometry.center == "median"


def geometry_of(options: Options) -> Geometry:
    metric = METRICS[options.metric]
    center: Center = "mean" if options.center == "mean" else metric.centers[0]
    return Geometry(metric.cost, center, metric.unit or bool(options.normalize))
