"""Saving a model to a path, and loading one. `features/model.py` has the format."""

from pathlib import Path

from kmbackend.features.model import Model, NewerModelError, read_model, write_model
from kmbackend.io.atomic import atomic
from kmbackend.io.file import File, PathLike, damage_named


def save_model(model: Model, path: PathLike) -> None:
    """Write a model atomically. The same model gives the same bytes."""
    path = Path(path)
    with atomic(path.parent) as stage, open(stage / path.name, "wb") as stream:
        write_model(model, stream)


def load_model(path: PathLike) -> Model:
    """Read a model, or raise InputError if the file is damaged, newer than this package or not a model."""
    file = File(path)
    with damage_named(file, "a kmbackend model"), file.open() as stream:
        try:
            return read_model(stream)
        except NewerModelError as error:
            raise file.error(str(error)) from None
