"""Reading input, preparing it for clustering, and saving models. Heavy libraries load only where needed."""

from kmbackend.io.atomic import atomic
from kmbackend.io.dataset import Dataset, Numbered, Reading
from kmbackend.io.formats import FORMATS
from kmbackend.io.labels import Labels, pair_labels, read_labels
from kmbackend.io.model import Model, load_model, save_model
from kmbackend.io.preprocessing import Prepared, Preprocessing, prepare
from kmbackend.io.reading import read, sample_path
from kmbackend.io.text import TextOptions, read_stop_words

__all__ = [
    "FORMATS",
    "Dataset",
    "Labels",
    "Model",
    "Numbered",
    "Prepared",
    "Preprocessing",
    "Reading",
    "TextOptions",
    "atomic",
    "load_model",
    "pair_labels",
    "prepare",
    "read",
    "read_labels",
    "read_stop_words",
    "sample_path",
    "save_model",
]
