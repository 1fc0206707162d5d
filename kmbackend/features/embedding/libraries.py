"""The libraries of the extra `embed`, which load only when text is embedded."""

import os
from importlib import import_module
from typing import Any

from kmbackend.errors import InputError

PACKAGES = "huggingface_hub onnxruntime tokenizers"


def library(name: str) -> Any:
    # Otherwise ONNX Runtime reports to its maker, from the moment of its import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(f"embedding text needs more packages ({error}): pip install {PACKAGES}") from error
