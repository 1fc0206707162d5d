"""Print the reading speeds in docs/inputs.md. `KMB_DATASETS` names the folder of public data sets."""

import gc
import json
import os
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import mmwrite
from sklearn.datasets import dump_svmlight_file

from kmbackend import io


def written(folder: Path, name: str, lines: list[str]) -> Path:
    (path := folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def files(folder: Path, public: Path) -> Iterator[tuple[str, Path]]:
    write = partial(written, folder)
    vectors = np.random.default_rng(0).normal(scale=0.05, size=(8000, 384)).round(5).tolist()
    plain = [" ".join(f"{value:.5f}" for value in row) for row in vectors]
    yield "Word vectors, 8,000 x 384, five decimals", write("w.vec", [f"w{i} {row}" for i, row in enumerate(plain)])
    yield "The same as plain numbers", write("w.txt", plain)
    yield "The same as CSV", write("w.csv", [row.replace(" ", ",") for row in plain])
    european = [row.replace(" ", ";").replace(".", ",") for row in plain]
    yield "The same as CSV with semicolons and decimal commas", write("e.csv", european)
    yield "The same as JSON Lines", write("w.jsonl", [json.dumps({"vector": row}) for row in vectors])

    header, *digits = (public / "uci/pendigits.csv").read_text("utf-8").splitlines()
    yield "CSV of small integers (pendigits, 30 times over)", write("digits.csv", [header, *digits * 30])
    news = (public / "text/ag_news_test.csv").read_text("utf-8").splitlines()
    yield "CSV of text (AG News test set, 10 times over)", write("news.csv", news * 10)
    yield "JSON Lines of text (BBC)", public / "text/bbc.jsonl"

    yield "`term count` pairs (sports)", (sports := public / "sports/train.dat")
    counts = io.read(sports).rows
    dump_svmlight_file(counts, np.ones(counts.shape[0]), str(folder / "sports.svm"), zero_based=False)
    yield "The same as svmlight", folder / "sports.svm"
    mmwrite(folder / "sports.mtx", counts)
    yield "The same as Matrix Market", folder / "sports.mtx"
    yield "CLUTO (reviews)", public / "cluto/reviews.mat"


def main() -> None:
    if "KMB_DATASETS" not in os.environ:
        raise SystemExit(__doc__)
    print("| File | MB/s |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for title, path in files(Path(folder), Path(os.environ["KMB_DATASETS"])):
            seconds = min(timeit.repeat(partial(io.read, path), gc.enable, number=1, repeat=3))
            print(f"| {title} | {path.stat().st_size / seconds / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
