"""The first step for text that is clustered by its meaning."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from kmbackend.dataset import Dataset
from kmbackend.errors import InputError
from kmbackend.features.embedding.files import ModelFiles, Progress, find_model, unshown
from kmbackend.features.markup import plain_text
from kmbackend.features.step import FirstStep
from kmbackend.numerics.cores import usable_cores

if TYPE_CHECKING:
    from kmbackend.features.embedding.encoder import Encoder

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
CHUNK_CHARACTERS = 50_000
"""For each thread, between two reports of progress and two writes to the cache: a few seconds of work."""


@dataclass(frozen=True)
class EmbedOptions:
    """How text becomes vectors."""

    model: str | None = None
    """A name on the Hugging Face hub, or a folder. By default `DEFAULT_MODEL`, or the one that a saved model names."""
    download: bool = True
    """Whether a model that is not on this machine may be fetched."""
    n_threads: int | None = None
    progress: Progress = unshown
    tell: Callable[[str], None] = unshown
    """Hears how the cache served. That differs from run to run, so it is no part of the result."""


@dataclass(frozen=True, eq=False)
class Embed(FirstStep):
    """Gives each text its sentence embedding, of unit length."""

    width: int
    model: str
    revision: str | None
    fingerprint: str
    options: EmbedOptions = field(default=EmbedOptions(download=False))
    """For this run only: they are not stored."""
    names = None

    @classmethod
    def learn(cls, texts: Sequence[str], options: EmbedOptions, notes: list[str]) -> tuple["Embed", np.ndarray]:
        files, encoder = _open(options.model or DEFAULT_MODEL, None, options)
        if files.name == DEFAULT_MODEL and _in_other_scripts(texts):
            notes.append(
                "Much of the text is not in Latin letters, and the default embedding model reads only English; "
                "give --embed-model a multilingual one, or leave out --embed."
            )
        step = cls(encoder.width, files.name, files.revision, encoder.fingerprint)
        return step, _embed(texts, encoder, options, notes)

    @property
    def title(self) -> str:
        """The model's name, without the folders that it is in."""
        return self.model if self.revision else PurePath(self.model).name

    def apply(self, dataset: Dataset, notes: list[str]) -> np.ndarray:
        if dataset.kind != "text":
            raise InputError(f"{dataset.name} holds numbers, but the model was fitted on text")
        name = self.options.model or self.model
        _, encoder = _open(name, self.revision if name == self.model else None, self.options)
        if encoder.fingerprint != self.fingerprint:
            cause = "its files have changed since" if name == self.model else f"{name} is another"
            raise InputError(
                f"the model was fitted with the embedding model {self.model}, and {cause}; "
                "give --embed-model a copy of the original, or fit again"
            )
        return _embed(dataset.rows, encoder, self.options, notes)

    def stored(self) -> dict[str, Any]:
        embedder = {"model": self.model, "revision": self.revision, "fingerprint": self.fingerprint}
        return {"width": self.width, "embedder": embedder}


def _in_other_scripts(texts: Sequence[str]) -> bool:
    """Whether a fifth of the letters are, in the openings of a few hundred texts."""
    letters = [sign for text in texts[:: len(texts) // 300 + 1] for sign in text[:100] if sign.isalpha()]
    return 5 * sum(not unicodedata.name(sign, "").startswith("LATIN") for sign in letters) > len(letters)


def _open(name: str, revision: str | None, options: EmbedOptions) -> tuple[ModelFiles, "Encoder"]:
    from kmbackend.features.embedding.encoder import open_encoder

    files = find_model(name, revision, options.download, options.progress)
    return files, open_encoder(files)


def _embed(texts: Sequence[str], encoder: "Encoder", options: EmbedOptions, notes: list[str]) -> np.ndarray:
    """Each distinct text is embedded once, unless the cache has it."""
    from kmbackend.features.embedding.cache import VectorCache

    n_threads = options.n_threads or usable_cores()
    vectors = np.zeros((len(texts), encoder.width), np.float32)
    windows = np.full(len(texts), -1)
    with options.progress("Embedding") as advance, closing(VectorCache(encoder.fingerprint, options.tell)) as cache:
        first_row: dict[str, int] = {}
        origin = np.array([first_row.setdefault(plain_text(text), row) for row, text in enumerate(texts)], int)
        for text, vector, count in cache.fetch(list(first_row)):
            vectors[first_row[text]] = vector
            windows[first_row[text]] = count
        n_cached = np.count_nonzero(windows[origin] >= 0)
        missing = sorted((text for text, row in first_row.items() if windows[row] < 0), key=len)
        total = sum(map(len, missing))
        finished = 0
        for chunk in _chunks(missing, CHUNK_CHARACTERS * n_threads):
            rows = [first_row[text] for text in chunk]
            vectors[rows], windows[rows] = encoder.encode(chunk, n_threads)
            cache.store(chunk, vectors[rows], windows[rows])
            finished += sum(map(len, chunk))
            if advance:
                advance(finished, total)
    (repeats,) = np.nonzero(origin != np.arange(len(texts)))
    vectors[repeats] = vectors[origin[repeats]]
    if n_cached:
        options.tell(f"{n_cached:,} of {len(texts):,} embeddings came from the cache.")
    if n_long := np.count_nonzero(windows[origin] > 1):
        notes.append(
            f"{n_long:,} of {len(texts):,} texts are longer than the model's {encoder.recipe.window} tokens, "
            "and were embedded in parts, which were averaged."
        )
    return vectors


def _chunks(texts: list[str], characters: int) -> Iterator[list[str]]:
    start = 0
    size = 0
    for end, text in enumerate(texts, 1):
        size += len(text) + 1
        if size >= characters or end == len(texts):
            yield texts[start:end]
            start = end
            size = 0
