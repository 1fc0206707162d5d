"""How a model is meant to be used, from the files that sentence-transformers saves beside it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

MOST_TOKENS = 512
"""In one window. Attention takes time and memory by the square of it."""

POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda tokens: tokens.mean(axis=1),
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
    "lasttoken": lambda tokens: tokens[:, -1],
    "weightedmean": lambda tokens: np.average(tokens, axis=1, weights=np.arange(1, 1 + tokens.shape[1])),
}
"""From (windows, tokens, width) to (windows, width)."""
_SAME_DIRECTION = {"mean_sqrt_len": "mean"}
_PLAIN_MODULES = ("Transformer", "Pooling", "Normalize")


@dataclass(frozen=True)
class Recipe:
    window: int
    """The most tokens that the model is given at once."""
    pooling: str
    prefix: str
    pools_prefix: bool
    lower_case: bool
    further_layers: tuple[str, ...]
    """Those after the pooling, which only a graph that does its own pooling can hold."""


def read_recipe(folder: Path, truncation: int | None) -> Recipe:
    """`truncation` is the tokenizer's own limit. A model that says nothing has its tokens averaged."""

    def read(name: str) -> Any:
        return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}

    modules = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json")}
    pooling = read(f"{modules.get('Pooling', '1_Pooling')}/config.json")
    transformer = read("sentence_bert_config.json")
    limits = (
        transformer.get("max_seq_length") or truncation,
        read("tokenizer_config.json").get("model_max_length"),
        read("config.json").get("max_position_embeddings"),
        MOST_TOKENS,
    )
    return Recipe(
        window=int(min(limit for limit in limits if limit and limit > 0)),
        pooling=_pooling(pooling),
        prefix=_prefix(read("config_sentence_transformers.json")),
        pools_prefix=pooling.get("include_prompt", True),
        lower_case=transformer.get("do_lower_case", False),
        further_layers=tuple(name for name in modules if name not in _PLAIN_MODULES),
    )


def _pooling(config: dict[str, Any]) -> str:
    flagged = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
    modes = config.get("pooling_mode") or flagged or "mean"
    mode = (modes if isinstance(modes, str) else " and ".join(modes)).replace("_tokens", "").replace("_token", "")
    return _SAME_DIRECTION.get(mode, mode)


def _prefix(config: dict[str, Any]) -> str:
    """The prompt for clustering, or else the default one, or else that for documents."""
    prompts = {name.lower(): prompt for name, prompt in (config.get("prompts") or {}).items()}
    names = ("clustering", (config.get("default_prompt_name") or "").lower(), "document", "passage")
    return next((prompts[name] for name in names if prompts.get(name)), "")
