"""Reading input, preparing it for clustering, and saving models."""

from kmbackend.io.atomic import atomic
from kmbackend.io.dataset import Dataset, Numbered, Reading

__all__ = ["Dataset", "Numbered", "Reading", "atomic"]
