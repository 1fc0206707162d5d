"""Where an embedding model's files are: in a folder, or on the Hugging Face hub."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmbackend.errors import InputError
from kmbackend.features.embedding.libraries import library

GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
"""The first that a model has is used."""
TOKENIZER = "tokenizer.json"
SETTINGS = [
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
    "*_Pooling/config.json",
]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)

Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None] | None]]


def unshown(text: str) -> Any:
    return nullcontext()


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """The name on the hub, or the folder's path. Models get handed on, so the home folder is ``~``."""
    revision: str | None
    """The commit on the hub."""
    folder: Path
    graph: Path

    @property
    def weights(self) -> list[Path]:
        """The graph, and any files beside it that hold its weights, such as ``model.onnx_data``."""
        return sorted(self.graph.parent.glob(f"{self.graph.name}*"))


def find_model(name: str, revision: str | None, download: bool, progress: Progress) -> ModelFiles:
    """The hub is asked only for a model that is not in its cache on this machine."""
    path = os.path.expanduser(name)
    if revision is None and os.path.isdir(path):
        folder = Path(os.path.abspath(path))
        present = [file for file in (*GRAPHS, TOKENIZER) if os.path.isfile(folder / file)]
        home = os.path.expanduser("~")
        path = f"~/{folder.relative_to(home).as_posix()}" if folder.is_relative_to(home) else str(folder)
        return ModelFiles(path, None, folder, folder / _graph(name, present))
    if not _HUB_NAME.fullmatch(name):
        raise InputError(
            f"the embedding model {name} is neither a folder nor a name on the Hugging Face hub, which is like "
            "OWNER/MODEL; see --embed-model"
        )
    hub = library("huggingface_hub")
    errors = library("huggingface_hub.errors")
    try:
        with suppress(errors.LocalEntryNotFoundError, errors.CachedRepoTreeNotFoundError):
            return _from_hub(hub, name, revision, local_files_only=True)
        if download:
            with progress(f"Downloading {name}"), hub.utils.disable_progress_bars():
                hub.snapshot_download(name, revision=revision, allow_patterns=SETTINGS)  # and the list of its files
                return _from_hub(hub, name, revision)
    except InputError:
        raise
    except Exception as error:  # the hub's client lets through those of its HTTP and storage libraries
        raise InputError(f"cannot download the embedding model {name}: {_cause(error)}") from error
    raise InputError(
        f"the embedding model {name} is not on this machine; give --embed to download it, or --embed-model FOLDER"
    )


def _from_hub(hub: Any, name: str, revision: str | None, **how: bool) -> ModelFiles:
    graph = _graph(name, [file.path for file in hub.get_cached_repo_tree(name, revision=revision)])
    wanted = [*SETTINGS, TOKENIZER, f"{graph}*"]
    folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=wanted, **how))
    return ModelFiles(name, folder.name, folder, folder / graph)


def _graph(name: str, present: Collection[str]) -> str:
    graph = next((file for file in GRAPHS if file in present), None)
    if graph is None:
        raise InputError(
            f"the embedding model {name} has no ONNX file (onnx/model.onnx or model.onnx); "
            "give --embed-model an ONNX export of it"
        )
    if TOKENIZER not in present:
        raise InputError(f"the embedding model {name} has no {TOKENIZER}")
    return graph


def _cause(error: BaseException) -> str:
    while not hasattr(error, "response") and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"there is no such folder, and the Hugging Face hub has no such model or refuses access (HTTP {status})"
    detail = f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".")
    return f"{detail}. The first use needs the network; without one, give --embed-model a folder with the model"
