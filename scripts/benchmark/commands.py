"""`kmb` and the plain script, each as a whole process."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from scripts.benchmark import files, plain
from scripts.benchmark.rows import Row
from scripts.benchmark.task import RESTARTS, Call, without_result

KMB = ["-m", "kmbackend"]


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    names = ["kmbackend", "scikit-learn"]
    if row.work != "kmb predict":
        names.append("intelex")
    if not row.sparse:
        names.append("FAISS")
    set_up = _predict if row.work == "kmb predict" else _cluster
    return {name: partial(set_up, row, name) for name in names}


def _cluster(row: Row, name: str) -> Call:
    file = files.path(row.data)
    restarts = RESTARTS if row.work == "kmb sweep" else 1

    def call(seed: int) -> float | None:
        command = [plain.__file__, name, file, row.metric, restarts, seed, *row.ks]
        if name == "kmbackend":
            command = [*KMB, row.work.split()[1], file, "--k", ",".join(map(str, row.ks)), "--metric", row.metric]
            command += ["--restarts", restarts, "--seed", seed, "--no-refine", "--device", "cpu", "--json"]
        runs = json.loads(_python(*command))["runs"]
        # Under cosine the two print different objectives.
        return sum(run["objective"] for run in runs) if row.metric == "euclidean" else None

    return call


def _predict(row: Row, name: str) -> Call:
    file = files.path(row.data)
    folder = Path(f"{file}-{row.ks[0]}")
    centers = folder / "centers.npy"
    if not centers.exists():
        from kmbackend.io import load_model

        _python(*KMB, "fit", file, "--k", row.ks[0], "--restarts", 1, "--no-refine", "--out", folder)
        np.save(centers, load_model(folder / "model.kmb").centers.astype(np.float32))
    command = [*KMB, "predict", folder, file] if name == "kmbackend" else [plain.__file__, name, file, centers]
    return without_result(_python, *command)


def _python(*arguments: object) -> bytes:
    """What the command prints. It runs in a shell's plain environment, where output is buffered."""
    env = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONUNBUFFERED", "OPENBLAS_NUM_THREADS")
    }
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, check=True).stdout
