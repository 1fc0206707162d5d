"""Print the chosen-k tables of docs/quality.md. No sweep sees the classes; they only judge its choice.

    python scripts/choose_k.py [TABLE...] [--seeds N] [--restarts N] [--only SET,SET]

It needs the data sets that `public_data` describes.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from public_data import CLUTO, SIPU, TEXT, load

import kmbackend as kmb
from kmbackend.evaluation import external_scores

RULES = ("auto", "calinski_harabasz", "silhouette", "stability")
DEFAULT_KS = range(1, 11)
TEXT_KS = [*range(2, 11), 12, 14, 16, 20, 25, 30]

Verdicts = dict[str, tuple[int | None, float]]  # for each column, the chosen k and its score from 0 to 1


def judged(result: kmb.SweepResult, score: Callable[[int | None], float]) -> Verdicts:
    choices = {rule: result.choose(rule).best_k for rule in RULES}
    return {rule: (k, score(k)) for rule, k in choices.items()}


def share_of_best(name: str, ks: Any, **options: Any) -> Verdicts:
    X, y = load(name)
    result = kmb.sweep(X, ks, metric="cosine", **options)
    ari = {run.k: external_scores(y, run.labels)["ari"] for run in result}
    return judged(result, lambda k: ari.get(k, 0) / max(ari.values()))


def text(name: str, **options: Any) -> Verdicts:
    """ARI at the chosen k over the sweep's best ARI, for 15 values of k from 2 to 30"""
    return share_of_best(name, TEXT_KS, **options)


def default_range(name: str, **options: Any) -> Verdicts:
    """ARI at the chosen k over the sweep's best ARI, for k from 1 to 10"""
    return share_of_best(name, DEFAULT_KS, **options)


def planted_topics(k: int, seed: int) -> sp.csr_array:
    """100 documents on each topic, each with 15 of its topic's 100 words and 25 of 2,000 shared ones."""
    random = np.random.default_rng(seed)
    n = 100 * k
    own = 2000 + 100 * (np.arange(n) % k)[:, None] + random.integers(100, size=(n, 15))
    words = np.hstack([own, random.integers(2000, size=(n, 25))])
    return sp.csr_array((np.ones(words.size), (np.arange(n).repeat(40), words.ravel())))


def true_k(name: str, **options: Any) -> Verdicts:
    """Share of seeds that choose the true k, from 2 to ten above it"""
    if name in SIPU:
        X, y = load(name)
        metric = "euclidean"
        truth = int(y.max()) + 1
    else:
        truth = int(name.removeprefix("topics-"))
        metric = "cosine"
        X = planted_topics(truth, options["random_state"])
    return judged(kmb.sweep(X, range(2, truth + 11), metric=metric, **options), lambda k: k == truth)


def words(metric: str, **options: Any) -> Verdicts:
    """Share of seeds that choose 3 or 4 for the words, from 1 to 10"""
    return judged(kmb.sweep(load("words")[0], DEFAULT_KS, metric=metric, **options), lambda k: k in (3, 4))


def noise(name: str, **options: Any) -> Verdicts:
    """Share of seeds that find no clear k in 1,000 rows of noise, from 1 to 10"""
    kind, columns = name.split("-")
    random = np.random.default_rng(options["random_state"])
    X = (random.normal if kind == "gaussian" else random.uniform)(size=(1000, int(columns)))
    return judged(kmb.sweep(X, DEFAULT_KS, **options), lambda k: k is None)


TABLES = {
    "cluto": (text, CLUTO),
    "default": (default_range, CLUTO),
    "raw-text": (text, TEXT),
    "sipu": (true_k, [name for name in SIPU if not name.startswith("birch")]),
    "topics": (true_k, ["topics-12", "topics-25"]),
    "words": (words, ["euclidean", "manhattan", "cosine"]),
    "noise": (noise, [f"{kind}-{d}" for kind in ("gaussian", "uniform") for d in (1, 2, 3, 10, 300)]),
}


def lines(measure: Callable[..., Verdicts], names: list[str], seeds: int, restarts: int) -> Iterator[str]:
    """A table in Markdown, a line at a time: each rule's mean score, and its commonest choice in brackets."""
    yield f"\n{measure.__doc__}; {seeds} seeds, {restarts} restarts\n"
    yield f"| Set | {' | '.join(RULES)} |\n|---|{'--:|' * len(RULES)}"
    means = []
    for name in names:
        trials = [measure(name, random_state=seed, n_init=restarts) for seed in range(seeds)]
        means.append([np.mean([trial[rule][1] for trial in trials]) for rule in RULES])
        usual = [Counter(trial[rule][0] for trial in trials).most_common(1)[0][0] for rule in RULES]
        yield f"| {name} | {' | '.join(f'{m:.2f} ({k})' for m, k in zip(means[-1], usual, strict=True))} |"
    yield f"| Mean | {' | '.join(f'{mean:.2f}' for mean in np.mean(means, axis=0))} |"


def main(tables: Any = tuple(TABLES), seeds: int = 3, restarts: int = 10, only: list[str] | None = None) -> None:
    for measure, names in (TABLES[table] for table in tables):
        wanted = [name for name in names if name in (only or names)]
        if wanted:
            for line in lines(measure, wanted, seeds, restarts):
                print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--restarts", type=int, default=10)
    parser.add_argument("--only", type=lambda names: names.split(","), help="the sets to measure, with commas between")
    args = parser.parse_args()
    unknown = set(args.tables) - set(TABLES)
    if unknown:
        parser.error(f"there is no table {unknown.pop()!r}")
    main(**vars(args))
