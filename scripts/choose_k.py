"""Print the chosen-k tables of docs/quality.md. Each sweep has default options and no classes; these only judge it.

    python scripts/choose_k.py [TABLE...] [--seeds N] [--only SET,SET]

It needs the data sets that `public_data` describes, and the extra `embed`. The rule's constants were chosen on the
sets of `developed`, `shapes` and `noise`. Those of `held-out` were first measured once its constants for text were
fixed; they are other parts of the same collections, and share documents with `developed`.
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from benchmark import inputs
from public_data import CLUTO, SIPU, load
from sklearn import datasets

import kmbackend as kmb
from kmbackend import io
from kmbackend.evaluation import external_scores
from kmbackend.evaluation.ladder import RUNGS
from kmbackend.io.in_memory import as_dataset

MANY_CLASSES = 20
BANKING_TEST = 10_003  # the first row of banking77's test part
CLASS_COLUMNS = {"ag_news": "1", "r8": "1"}

# A text set is a collection, or a part of one: "test", every "tenth" row, the first N "even" or "odd" classes (all,
# without N), or N classes "drawn" at random. A plus joins sets.
DEVELOPED = [
    *("banking77", "banking77/test", "banking77/even", "banking77/even20", "banking77/even6", "banking77/odd"),
    *("stackoverflow", "stackoverflow/even", "stackoverflow/even4", "stackoverflow/odd5", "tweets", "tweets/even"),
    *("banking77/even+tweets", "banking77/test+stackoverflow/tenth", "ag_news", "r8", "bbc", "search_snippets"),
]
HELD_OUT = [
    *("banking77/drawn60", "banking77/drawn25", "tweets/odd", "tweets/drawn60", "stackoverflow/tenth"),
    *("banking77/test+stackoverflow/tenth+tweets", "banking77/drawn8", "stackoverflow/drawn7", "tweets/drawn10"),
    *("search_snippets/drawn4", "ag_news/drawn3", "bbc/drawn3"),
]

Row = tuple[str, str, list[float]]  # the group whose mean it joins, what was chosen, and its figures


@cache
def collection(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Embeddings, texts and class codes."""
    file, layout = inputs.TEXTS[name]
    columns = {"text_column": "text", "label_column": CLASS_COLUMNS.get(name, "label")} | layout
    dataset = io.read(Path(os.environ["KMB_DATASETS"], "text", file), **columns)
    classes = np.unique(dataset.classes, return_inverse=True)[1]
    return inputs.load(f"sentences:{name}"), np.array(list(dataset.rows), object), classes


def part(name: str) -> tuple[np.ndarray, ...]:
    name, _, which = name.partition("/")
    whole = collection(name)
    classes = whole[2]
    rows = np.arange(len(classes))
    kind = which.rstrip("0123456789")
    count = int(which.removeprefix(kind) or len(classes))
    if kind == "test":
        rows = rows[BANKING_TEST:]
    elif kind == "tenth":
        rows = rows[::10]
    elif kind:
        codes = np.unique(classes)
        order = np.random.default_rng(count).permutation(codes) if kind == "drawn" else codes[kind == "odd" :: 2]
        rows = rows[np.isin(classes, order[:count]) & ((rows < BANKING_TEST) | (name != "banking77"))]
    return tuple(column[rows] for column in whole)


def labelled_text(name: str) -> tuple[Any, np.ndarray]:
    if name in CLUTO:
        return load(name)
    name, form = name.split(":")
    vectors, texts, codes = zip(*map(part, name.split("+")), strict=True)
    classes = np.concatenate([own + 1000 * place for place, own in enumerate(codes)])
    if form == "embeddings":
        return np.concatenate(vectors), classes
    return io.prepare(as_dataset(np.concatenate(texts).tolist())).rows, classes


def text(name: str, seed: int) -> Row:
    """ARI at best_k; its share of the best in a wide sweep; the share at the better level"""
    X, y = labelled_text(name)
    n_classes = len(set(y))
    result = kmb.sweep(X, metric="cosine", random_state=seed)
    wide = [k for k in RUNGS if k not in result and k <= min(max(60, 3 * n_classes), 250, len(y) / 4)]
    runs = [*result, *(kmb.sweep(X, wide, metric="cosine", random_state=seed) if wide else ())]
    ari = {run.k: external_scores(y, run.labels)["ari"] for run in runs}
    best = max(ari.values())
    chosen = ari.get(result.best_k, 0)
    better = max((ari[k] for k in result.levels), default=0)
    form = "embeddings" if name.endswith("embeddings") else "terms"
    group = f"{MANY_CLASSES} classes or more, {form}" if n_classes >= MANY_CLASSES else "fewer classes"
    return group, f"{n_classes} classes: {described(result)}", [chosen, chosen / best, better / best]


def planted_topics(k: int, seed: int) -> sp.csr_array:
    """100 documents on each topic, each with 15 of its topic's 100 words and 25 of 2,000 shared ones."""
    random = np.random.default_rng(seed)
    n = 100 * k
    own = 2000 + 100 * (np.arange(n) % k)[:, None] + random.integers(100, size=(n, 15))
    words = np.hstack([own, random.integers(2000, size=(n, 25))])
    return sp.csr_array((np.ones(words.size), (np.arange(n).repeat(40), words.ravel())))


def true_k(name: str, seed: int) -> Row:
    """Share of seeds at which best_k is the true k; at which a level is"""
    kind, *sizes = name.split("-")
    if name in SIPU:
        X, y = load(name)
        kind = "SIPU"
        truth = int(y.max()) + 1
    else:
        truth = int(sizes[0])
        if kind == "topics":
            X = planted_topics(truth, seed)
        else:
            X = datasets.make_blobs(60 * truth, int(sizes[1]), centers=truth, cluster_std=1.5, random_state=seed)[0]
    result = kmb.sweep(X, metric="cosine" if kind == "topics" else "euclidean", random_state=seed)
    return kind, described(result), [result.best_k == truth, truth in result.levels]


def words(metric: str, seed: int) -> Row:
    """Share of seeds that choose 3 or 4 for the words"""
    result = kmb.sweep(load("words")[0], metric=metric, random_state=seed)
    return "words", described(result), [result.best_k in (3, 4)]


def noise(name: str, seed: int) -> Row:
    """Share of seeds that find no clear k in 1,000 rows of noise"""
    kind, columns = name.split("-")
    X = getattr(np.random.default_rng(seed), kind)(size=(1000, int(columns)))
    result = kmb.sweep(X, random_state=seed)
    return kind, described(result), [result.best_k is None]


def described(result: kmb.SweepResult) -> str:
    return f"{result.best_k} of {result.levels}, up to {result.ks[-1]}"


def both_forms(names: list[str]) -> list[str]:
    return [f"{name}:{form}" for name in names for form in ("embeddings", "terms")]


TABLES = {
    "developed": (text, [*both_forms(DEVELOPED), *CLUTO]),
    "held-out": (text, both_forms(HELD_OUT)),
    "shapes": (true_k, [*SIPU, "topics-12", "topics-25", "blobs-20-8", "blobs-45-64", "blobs-110-16", "blobs-150-32"]),
    "words": (words, ["euclidean", "manhattan", "cosine"]),
    "noise": (noise, [f"{kind}-{d}" for kind in ("normal", "uniform") for d in (1, 2, 3, 4, 10, 300)]),
}


def lines(measure: Callable[[str, int], Row], names: list[str], seeds: int) -> Iterator[str]:
    """A table in Markdown, a line at a time: the first seed's choice, and means over the seeds and then the sets."""
    yield f"\n| Set | Choice | {measure.__doc__} |\n|---|---|--:|"
    groups = defaultdict(list)
    for name in names:
        trials = [measure(name, seed) for seed in range(seeds)]
        group, choice, _ = trials[0]
        means = np.mean([figures for *_, figures in trials], axis=0)
        groups[group].append(means)
        yield f"| {name} | {choice} | {shown(means)} |"
    groups["all"] = [means for rows in groups.values() for means in rows]
    for group, rows in groups.items():
        yield f"| Mean: {group} | {len(rows)} sets | {shown(np.mean(rows, axis=0))} |"


def shown(figures: np.ndarray) -> str:
    return "; ".join(f"{figure:.2f}" for figure in figures)


def main(tables: Any = tuple(TABLES), seeds: int = 1, only: list[str] | None = None) -> None:
    for measure, names in (TABLES[table] for table in tables):
        if wanted := [name for name in names if name in (only or names)]:
            for line in lines(measure, wanted, seeds):
                print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", type=lambda names: names.split(","), help="the sets to measure, with commas between")
    args = parser.parse_args()
    unknown = set(args.tables) - set(TABLES)
    if unknown:
        parser.error(f"there is no table {unknown.pop()!r}")
    main(**vars(args))
