"""The work and the contenders of scripts/gpu_check.py. Run as a script, it times one contender on all its work.

    python scripts/benchmark/on_card.py CONTENDER SCALE TARGETS

TARGETS is JSON that maps a work's name to the objective to reach. Each result is printed as a line of JSON.
"""

import json
import statistics
import sys
import time
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

ITERATIONS = 20
RESTARTS = 10
PASSES = 1, 12  # budgets on either side of the default
SEEDS_LUCK = 5e-4  # an objective this much higher counts as reached
MOST_REPEATS = 5
REPEAT_SECONDS = 1.5


@dataclass(frozen=True)
class Work:
    """A sweep with restarts, or with one k a single fit.

    Plain work is 20 iterations without the search, from random rows, or in a single fit from the first rows.
    Other work has default options, and peers get as much effort as they need to reach our objective.
    """

    n: int
    d: int | None  # None: documents of about 100 terms
    ks: range
    metric: str = "euclidean"
    plain: bool = True

    @property
    def runs(self) -> list[int]:
        return [k for k in self.ks for _ in range(RESTARTS if k > 1 and len(self.ks) > 1 else 1)]

    @property
    def has_peers(self) -> bool:
        return self.d is not None and self.metric == "euclidean"


WORK = {
    "default sweep, 1M x 300, k=1..10": Work(1_000_000, 300, range(1, 11), plain=False),
    "default fit, 1M x 128, k=1,024": Work(1_000_000, 128, range(1024, 1025), plain=False),
    "plain sweep, 1M x 300, k=1..10": Work(1_000_000, 300, range(1, 11)),
    "plain fit, 1M x 128, k=1,024": Work(1_000_000, 128, range(1024, 1025)),
    "plain fit, 10M x 128, k=64": Work(10_000_000, 128, range(64, 65)),
    "plain fit, 1M x 768, k=256": Work(1_000_000, 768, range(256, 257)),
    "plain cosine sweep, 1M documents": Work(1_000_000, None, range(3, 22, 2), "cosine"),
    "plain Manhattan sweep, 1M x 300": Work(1_000_000, 300, range(1, 11), "manhattan"),
    "default fit, 1M x 96, k=16,384": Work(1_000_000, 96, range(16384, 16385), plain=False),
}


def make_rows(n: int, d: int | None):
    """On the card, overlapping groups: 200 Gaussians, or 12 topics over a Zipf vocabulary."""
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    rng = cupy.random.default_rng(0)
    if d is not None:
        means = rng.standard_normal((200, d), np.float32) / 2
        X = rng.standard_normal((n, d), np.float32)
        X += means[rng.integers(0, 200, n)]
        return X
    terms = (50_000 ** rng.random((n, 130), np.float32)).astype(np.int32) - 1
    terms[:, :40] = (terms[:, :40] + 4000 * rng.integers(1, 13, (n, 1))) % 50_000
    terms.sort(axis=1)
    distinct = cupy.diff(terms, axis=1, prepend=-1) > 0
    ends = cupy.concatenate([cupy.zeros(1, np.int64), cupy.cumsum(distinct.sum(axis=1))]).astype(np.int32)
    terms = terms[distinct]
    return csr_matrix((cupy.log(terms + 2).astype(np.float32), terms, ends), shape=(n, 50_000))


def once(call) -> tuple[float, object]:
    from cupy.cuda.runtime import deviceSynchronize

    deviceSynchronize()
    began = time.perf_counter()
    result = call()
    deviceSynchronize()
    return time.perf_counter() - began, result


def timed(call) -> tuple[float, object]:
    """The median seconds of a few calls, of which a slow one gets only one; and the last result."""
    seconds = []
    while len(seconds) < MOST_REPEATS and sum(seconds) < REPEAT_SECONDS:
        elapsed, result = once(call)
        seconds.append(elapsed)
    return statistics.median(seconds), result


def solve(work: Work, X, device: str, passes: float | str = "auto") -> float:
    """Through the public calls, so that checking, seeding and scoring are timed too. The sum of each k's objective."""
    import kmbackend as kmb

    options = {"metric": work.metric, "device": device, "random_state": 0, "passes": passes}
    if work.plain:
        start = X[: work.ks[0]] if len(work.ks) == 1 else "random"
        options |= {"init": start, "max_iter": ITERATIONS, "tol": 0, "refine": False}
    if len(work.ks) == 1:
        return kmb.KMeans(work.ks[0], **options).fit(X).inertia_
    result = kmb.sweep(X, work.ks, **options)
    return sum(result[k].objective for k in work.ks)


def ours(work: Work, X, target: None) -> dict:
    first, objective = once(partial(solve, work, X.get(), "gpu"))
    seconds = timed(partial(solve, work, X, "gpu"))[0]
    note = f"first call, from the host, {first:.3g} s"
    if seconds < REPEAT_SECONDS:
        note += f"; warm from the host {timed(partial(solve, work, X.get(), 'gpu'))[0]:.3g} s"
    from kmbackend.backends.cuda import tensor_trial

    if tensor_trial._faulty or tensor_trial._barred_until.keys() - tensor_trial._passed:
        note += "; THE TENSOR SCREEN WAS REJECTED"
    return {"seconds": seconds, "objective": objective, "note": note}


def ours_within(passes: float, work: Work, X, target: float | None) -> dict:
    """Another point on our curve of time against objective."""
    call = partial(solve, work, X, "gpu", passes)
    call()
    seconds, objective = timed(call)
    return {"seconds": seconds, "objective": objective, "note": ""}


def reference_on_cupy(work: Work, X, target: None) -> dict:
    """Run by run. All of a sweep would take minutes, so one run of its middle k stands for each."""
    import kmbackend as kmb
    from kmbackend.backends import devices
    from kmbackend.backends.cuda import opening

    k = statistics.median_low(work.runs)
    model = kmb.KMeans(k, work.metric, init="random", n_init=1, tol=0, refine=False, random_state=0)
    with devices.using(devices.Policy(fixed=lambda: opening.open_reference(None))):
        model.set_params(max_iter=1).fit(X)
        seconds = once(partial(model.set_params(max_iter=ITERATIONS).fit, X))[0]
    return {"seconds": seconds * len(work.runs), "note": f"estimated: {len(work.runs)} times one run of k={k}"}


def flashlib(dtype: str, work: Work, X, target: float | None) -> dict:
    import torch
    from flashlib import flash_kmeans

    x = torch.from_dlpack(X).to(getattr(torch, dtype))

    def run(k: int, iterations: int):
        given = x[:k].clone()[None] if work.plain and len(work.ks) == 1 else None
        labels, centers = flash_kmeans(x[None], k, max_iters=iterations, tol=0.0, init_centroids=given)[:2]
        return labels[0], centers[0]

    torch.manual_seed(0)
    return least_effort(run, "iterations", [ITERATIONS] if work.plain else [5, 10, 20, 50, 100], work, X, target)


def e_means(work: Work, X, target: float | None) -> dict:
    import torch
    from faiss.contrib.e_means import Emeans

    x = torch.from_dlpack(X).to(torch.bfloat16)

    def run(k: int, passes: int):
        model = Emeans(work.d, k, nepochs=passes, assignment_backend="triton")
        centers = model.train(x)[0]
        return model.assign(x)[1], centers

    return least_effort(run, "passes", [2, 5, 15, 45], work, X, target)


def least_effort(run, unit: str, efforts: list[int], work: Work, X, target: float | None) -> dict:
    """Time a peer's runs at the first effort that reaches the target, or else at the last."""
    import torch

    def objective(labels, centers) -> float:
        pieces = zip(torch.from_dlpack(X).split(200_000), labels.reshape(-1).long().split(200_000), strict=True)
        return sum(float(((rows.double() - centers.double()[own]) ** 2).sum()) for rows, own in pieces)

    def run_all(effort: int) -> list:
        return [run(k, effort) for k in work.runs]

    for effort in efforts:
        objectives = [objective(*result) for result in run_all(effort)]
        best = sum(min(found for own, found in zip(work.runs, objectives, strict=True) if own == k) for k in work.ks)
        reached = target is not None and best <= target * (1 + SEEDS_LUCK)
        if reached:
            break
    note = "" if work.plain else f"{effort} {unit}" + ("" if reached or target is None else ", and still higher")
    return {"seconds": timed(partial(run_all, effort))[0], "objective": best, "note": note}


# Each contender's function, the modules that it needs, and the work that it takes.
CONTENDERS = {
    "kmbackend": (ours, [], lambda work: True),
    **{f"kmbackend, passes={n}": (partial(ours_within, n), [], lambda work: not work.plain) for n in PASSES},
    "flashlib, float32": (
        partial(flashlib, "float32"),
        ["torch", "flashlib"],
        lambda work: work.has_peers and work.plain,
    ),
    "flashlib, float16": (partial(flashlib, "float16"), ["torch", "flashlib"], lambda work: work.has_peers),
    "e-means": (e_means, ["torch", "faiss"], lambda work: work.has_peers and not work.plain and len(work.ks) == 1),
    "reference on CuPy": (reference_on_cupy, [], lambda work: not work.has_peers),
}


def main(contender: str, scale: str, targets: str) -> None:
    function, _, takes = CONTENDERS[contender]
    for name, work in WORK.items():
        if not takes(work):
            continue
        try:
            X = make_rows(max(int(work.n * float(scale)), 2 * work.ks[-1]), work.d)
            result = function(work, X, json.loads(targets).get(name))
        except Exception as error:
            traceback.print_exc()
            result = {"note": f"failed: {type(error).__name__}"}
        print(json.dumps({"work": name, **result}), flush=True)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    main(*sys.argv[1:])
