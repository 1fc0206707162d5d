"""Inputs as the files that people have. Each is written once, into the cache folder."""

import os
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from scripts.benchmark import inputs

MOST_COLUMNS = 100  # a wider input goes into Parquet as one column of lists, as embeddings do


def path(name: str) -> Path:
    """`INPUT.SUFFIX` holds an input. `news:N.csv` is AG News N times over, and `digits.csv` pendigits 30 times."""
    file = inputs.CACHE / "files" / name.replace(":", "-")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name("partial-" + file.name)
        source, suffix = name.split(".", 1)
        _write(source, suffix, partial)
        partial.replace(file)
    return file


def _write(source: str, suffix: str, file: Path) -> None:
    import pandas as pd

    kind, _, times = source.partition(":")
    if kind == "news":
        _, titles, bodies = pd.read_csv(_public("text/ag_news_test.csv"), header=None).T.to_numpy()
        pd.DataFrame({"text": np.tile(titles + " " + bodies, int(times or 1))}).to_csv(file, index=False)
    elif kind == "digits":
        pd.concat([pd.read_csv(_public("uci/pendigits.csv"), index_col=0)] * 30).to_csv(file, index=False)
    else:
        _write_matrix(inputs.load(source), suffix, file)


def _write_matrix(X: np.ndarray | sp.csr_matrix, suffix: str, file: Path) -> None:
    import pandas as pd

    if sp.issparse(X):
        _write_sparse(X, suffix, file)
    elif suffix == "npy":
        np.save(file, X)
    elif suffix == "parquet" and X.shape[1] > MOST_COLUMNS:
        pd.DataFrame({"vector": list(X)}).to_parquet(file)
    elif suffix == "parquet":
        pd.DataFrame(X).add_prefix("x").to_parquet(file)
    elif suffix == "jsonl":
        pd.DataFrame({"vector": list(X)}).to_json(file, orient="records", lines=True, double_precision=5)
    else:
        options = {
            "csv": {},
            "de.csv": {"sep": ";", "decimal": ","},
            "txt": {"sep": " ", "header": False},
            "vec": {"sep": " ", "header": False, "index": True},
        }
        table = pd.DataFrame(X.astype(np.float64).round(5)).add_prefix("x").add_prefix("w", axis=0)
        table.to_csv(file, **{"index": False} | options[suffix])


def _write_sparse(X: sp.csr_matrix, suffix: str, file: Path) -> None:
    from scipy.io import mmwrite
    from sklearn.datasets import dump_svmlight_file

    if suffix == "svm":
        dump_svmlight_file(X.astype(np.float64).multiply(1e5).rint() / 1e5, np.ones(X.shape[0]), str(file))
    elif suffix == "npz":
        sp.save_npz(file, X)
    else:
        mmwrite(file, X)


def _public(name: str) -> Path:
    return Path(os.environ["KMB_DATASETS"]) / name
