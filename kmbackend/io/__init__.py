"""Readers and writers. Heavy libraries load only where needed.

Users also find `prepare` and its records here, as the step after `read`; they are defined in `features`.
"""

from kmbackend.dataset import Dataset, Numbered, Reading
from kmbackend.features.embedding.step import EmbedOptions
from kmbackend.features.model import Model
from kmbackend.features.preparation import Prepared, Preprocessing, prepare
from kmbackend.features.terms import TextOptions
from kmbackend.io.atomic import atomic
from kmbackend.io.documents import read_stop_words
from kmbackend.io.formats import FORMATS
from kmbackend.io.frames import is_frame
from kmbackend.io.labels import Labels, pair_labels, read_labels
from kmbackend.io.model import load_model, save_model
from kmbackend.io.reading import read, read_frame, sample_path

__all__ = [
    "FORMATS",
    "Dataset",
    "EmbedOptions",
    "Labels",
    "Model",
    "Numbered",
    "Prepared",
    "Preprocessing",
    "Reading",
    "TextOptions",
    "atomic",
    "is_frame",
    "load_model",
    "pair_labels",
    "prepare",
    "read",
    "read_frame",
    "read_labels",
    "read_stop_words",
    "sample_path",
    "save_model",
]
