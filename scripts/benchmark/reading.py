"""Our readers, which work out how a file is laid out, and other libraries', which are told."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmark import files
from scripts.benchmark.rows import Row
from scripts.benchmark.task import Call, without_result

CSV = {
    "csv": {},
    "de.csv": {"sep": ";", "decimal": ","},
    "txt": {"sep": " ", "header": None},
    "vec": {"sep": " ", "header": None, "index_col": 0},
}


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    """Each ends with a matrix, or a list of texts."""
    suffix = row.data.partition(".")[2]
    readers: dict[str, Callable[[Path], Any]] = {"kmbackend": kmbackend}
    if suffix in CSV:
        readers["pandas, pyarrow engine"] = partial(pandas, "csv", engine="pyarrow", **CSV[suffix])
        readers["pandas"] = partial(pandas, "csv", **CSV[suffix])
        if suffix in ("csv", "txt") and not row.sparse:
            readers["NumPy"] = partial(np.loadtxt, **{"delimiter": ",", "skiprows": 1} if suffix == "csv" else {})
    elif suffix == "jsonl":
        readers["pandas, pyarrow engine"] = partial(pandas, "json", lines=True, engine="pyarrow")
        readers["pandas"] = partial(pandas, "json", lines=True)
    elif suffix == "parquet":
        readers["pandas"] = partial(pandas, "parquet")
    elif suffix == "svm":
        readers["scikit-learn"] = scikit_learn
    else:
        readers["SciPy"] = scipy

    def set_up(read: Callable[[Path], Any]) -> Call:
        file = files.path(row.data)
        return without_result(read, file)

    return {name: partial(set_up, read) for name, read in readers.items()}


def kmbackend(file: Path) -> Any:
    from kmbackend import io

    return io.read(file).rows


def pandas(kind: str, file: Path, **options: Any) -> Any:
    import pandas as pd

    table = getattr(pd, f"read_{kind}")(file, **options)
    if "text" in table:
        return table["text"].tolist()
    return np.stack(table["vector"]) if "vector" in table else np.ascontiguousarray(table)


def scikit_learn(file: Path) -> Any:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(file)


def scipy(file: Path) -> Any:
    from scipy.io import mmread

    return mmread(file).tocsr()
