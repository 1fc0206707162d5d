"""From texts to unit vectors, with ONNX Runtime. A text's vector depends on neither the other texts nor the threads."""

import hashlib
import mmap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend.errors import InputError
from kmbackend.features.embedding.files import TOKENIZER, ModelFiles
from kmbackend.features.embedding.libraries import library
from kmbackend.features.embedding.recipe import POOLINGS, read_recipe

BATCH_TOKENS = 512
POOLED = "sentence_embedding"
"""The output of a graph that does its own pooling."""
_PROBE = "a"
_INPUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "input_ids": np.asarray,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.indices(ids.shape)[1],
}


class Encoder:
    def __init__(self, files: ModelFiles) -> None:
        self.name = files.name
        self._tokenizer, truncation = _open_tokenizer(files.folder / TOKENIZER)
        self.recipe = read_recipe(files.folder, truncation)
        self._opening, self._closing = self._special_tokens()
        self._n_prefix = len(self._tokens(self.recipe.prefix.rstrip()))
        self._room = self.recipe.window - len(self._opening) - self._n_prefix - len(self._closing)
        if self._room < 1:
            raise ValueError(f"its window of {self.recipe.window} tokens leaves no room for text")

        runtime = library("onnxruntime")
        runtime.disable_telemetry_events()  # on Windows, and where the caller had imported it already
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # each of our threads has a batch of its own
        options.log_severity_level = 4
        self._session = runtime.InferenceSession(files.graph, options, providers=["CPUExecutionProvider"])
        self._inputs = {i.name: np.int32 if "int32" in i.type else np.int64 for i in self._session.get_inputs()}
        self._output = self._choose_output()
        self._batch_tokens = 1 if _quantizes_by_batch(files) else BATCH_TOKENS
        self.width = self._run(self._windows(_PROBE)).shape[1]
        self.fingerprint = self._fingerprint(files)

    def encode(self, texts: Sequence[str], n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """The vectors, and each text's number of windows. A text without tokens gets zeros.

        A long text's vector is the mean of those of its windows.
        """
        with _named_failure(self.name):
            by_text = [self._windows(text) for text in texts]
            windows = [window for own in by_text for window in own]
            batches = list(self._batches(windows))
            queue = iter(batches)
            vectors = np.empty((len(windows), self.width), np.float32)

            def work() -> None:
                while batch := next(queue, None):
                    vectors[batch] = self._run([windows[i] for i in batch])

            with ThreadPoolExecutor(n_threads) as pool:
                try:
                    for worker in [pool.submit(work) for _ in range(n_threads)]:
                        worker.result()
                finally:
                    batches.clear()  # so that Ctrl-C or an error ends the others
            if not np.isfinite(vectors).all():
                raise ValueError("it gives values that are not finite")
        counts = np.array([len(own) for own in by_text])
        sums = np.zeros((len(texts), self.width), np.float32)
        np.add.at(sums, np.repeat(np.arange(len(texts)), counts), _unit(vectors))
        return _unit(sums), counts

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """Those that the tokenizer puts before a text, and after it."""
        bare = self._tokens(_PROBE)
        whole = self._tokenizer.encode(_PROBE).ids
        start = whole.index(bare[0])
        return whole[:start], whole[start + len(bare) :]

    def _windows(self, text: str) -> list[list[int]]:
        """As few as hold the text, and equally long, so that each deserves the same weight."""
        if not text.strip():
            return []
        text = self.recipe.prefix + text.strip()
        tokens = self._tokens(text.lower() if self.recipe.lower_case else text)
        opening = self._opening + tokens[: self._n_prefix]
        body = tokens[self._n_prefix :]
        count = -(-len(body) // self._room)
        cuts = [len(body) * i // max(count, 1) for i in range(count + 1)]
        return [opening + body[start:end] + self._closing for start, end in pairwise(cuts)]

    def _batches(self, windows: list[list[int]]) -> Iterator[list[int]]:
        """Windows of one length go together, so that none is padded."""
        by_length = defaultdict(list)
        for i, window in enumerate(windows):
            by_length[len(window)].append(i)
        for length, group in sorted(by_length.items(), reverse=True):
            size = max(1, self._batch_tokens // length)
            yield from (group[first : first + size] for first in range(0, len(group), size))

    def _run(self, windows: list[list[int]]) -> np.ndarray:
        ids = np.array(windows)
        feed = {name: _INPUTS[name](ids).astype(kind) for name, kind in self._inputs.items() if name in _INPUTS}
        output = self._session.run([self._output], feed)[0].astype(np.float32, copy=False)
        if output.ndim == 3:
            if self._n_prefix and not self.recipe.pools_prefix and self.recipe.pooling != "cls":
                output = output[:, len(self._opening) + self._n_prefix :]
            output = POOLINGS[self.recipe.pooling](output)
        return output

    def _choose_output(self) -> str:
        names = [output.name for output in self._session.get_outputs()]
        if POOLED in names:
            return POOLED
        if self.recipe.further_layers:
            raise ValueError(
                f"its ONNX file lacks the layers after the pooling: {', '.join(self.recipe.further_layers)}"
            )
        if self.recipe.pooling not in POOLINGS:
            raise ValueError(f"its pooling is {self.recipe.pooling}, and not one of {', '.join(POOLINGS)}")
        if names[0] == "logits":
            raise ValueError("it gives logits, and no embeddings")
        return next((name for name in names if name in ("last_hidden_state", "token_embeddings")), names[0])

    def _fingerprint(self, files: ModelFiles) -> str:
        """Of all that decides the vectors, wherever the files lie."""
        digest = hashlib.sha256(repr(astuple(self.recipe)).encode())
        for path in (*files.weights, files.folder / TOKENIZER):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def open_encoder(files: ModelFiles) -> Encoder:
    """The last one stays loaded for as long as its files are unchanged."""
    with _named_failure(files.name):
        paths = sorted({*files.weights, *files.folder.glob("*.json"), *files.folder.glob("*/config.json")})
        return _loaded(files, tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths))


@lru_cache(1)
def _loaded(files: ModelFiles, state: object) -> Encoder:
    return Encoder(files)


def _open_tokenizer(path: Path) -> tuple[Any, int | None]:
    """One that neither pads nor truncates, and the length at which it would have."""
    tokenizer = library("tokenizers").Tokenizer.from_file(str(path))
    truncation = tokenizer.truncation
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = None
        tokenizer.padding = None
        return tokenizer.compile(), truncation and truncation.max_length
    # Before version 1, which transformers still requires.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, truncation and truncation["max_length"]


def _quantizes_by_batch(files: ModelFiles) -> bool:
    """Such a graph scales a whole batch by its largest value, so that a text would depend on the others there."""
    with files.graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as graph:
        return graph.find(b"DynamicQuantize") >= 0


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


@contextmanager
def _named_failure(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # those of ONNX Runtime and of the tokenizer have no other base in common
        raise InputError(f"cannot use the embedding model {name}: {' '.join(str(error).split())}") from error
