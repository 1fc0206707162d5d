"""The public data sets that the scripts measure on, as rows and classes.

`KMB_DATASETS` names their folder. `KMB_LARGE_INPUTS` names a folder with the large inputs as `.npy` files.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend import io

CLUTO = "classic hitech k1b la1 ohscal re0 re1 reviews sports tr11 tr23 tr31 tr41 wap".split()  # noqa: SIM905
SIPU = "s1 s2 s3 s4 a1 a2 a3 unbalance d31 birch1 birch2".split()  # noqa: SIM905
TEXT = ["ag_news", "bbc", "r8"]
LARGE = ["minilm", "multi", "gpt2", "fashion"]


def _folder(variable: str) -> Path:
    if variable not in os.environ:
        raise SystemExit(f"{variable} must name a folder of data sets; see docs/quality.md")
    return Path(os.environ[variable])


@cache
def load(name: str) -> tuple[Any, np.ndarray | None]:
    """Rows that are ready to cluster (term counts get IDF and unit length), and class codes from 0 if there are any."""
    if name in LARGE:
        return np.load(_folder("KMB_LARGE_INPUTS") / f"{name}.npy").astype(np.float32, copy=False), None
    root = _folder("KMB_DATASETS")
    if name in SIPU:
        rows, classes = (np.loadtxt(root / f"sipu/{name}.{part}.gz") for part in ("data", "labels0"))
    else:
        dataset = _read(root, name)
        rows = io.prepare(dataset).rows
        classes = dataset.classes
    return rows, np.unique(classes, return_inverse=True)[1]


def _read(root: Path, name: str) -> io.Dataset:
    if name == "words":
        return io.read(root / "words")
    if name == "pendigits":
        return io.read(root / "uci/pendigits.csv", label_column="class")
    if name == "bbc":
        return io.read(root / "text/bbc.jsonl", text_column="text", label_column="label")
    if name == "r8":
        return io.read(root / "text/r8_test.tsv", header=False, text_column="2", label_column="1")
    if name == "ag_news":
        return io.read(root / "text/ag_news_test.csv", header=False, text_column=["2", "3"], label_column="1")
    if name == "sports":
        return io.read(root / "sports/train.dat", labels=root / "sports/classes.txt")
    return io.read(root / f"cluto/{name}.mat", labels=root / f"cluto/{name}.mat.rclass")
