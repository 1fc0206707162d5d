"""Where the rows are: `open_source` turns what a user holds into blocks on a device."""

from kmbackend.sources.opening import open_source
from kmbackend.sources.request import geometry_of
from kmbackend.sources.source import ByRow, Source

__all__ = ["ByRow", "Source", "geometry_of", "open_source"]
