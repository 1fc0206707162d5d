"""Time kmbackend against its peers, and print a Markdown table. docs/benchmarks.md has the rules.

    pip install ".[bench]"
    KMB_DATASETS=... python scripts/bench.py [TABLE or part of a row's name ...]

Each contender runs in a process of its own, with the same threads.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

sys.path.insert(0, str(Path(__file__).parents[1]))
from scripts.benchmark import inputs
from scripts.benchmark.contenders import CONTENDERS, Task
from scripts.benchmark.rows import TABLES, Row

ROWS = {row.name: row for table in TABLES.values() for row in table}
HOPELESS = 1.3  # a peer is stopped once a call has taken this many times the fastest peer's
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
ENOUGH_SECONDS = 10  # of timed calls; a call that takes longer is timed once
COMPILE = """
import time, numpy, scipy.sparse, kmbackend.sweeping
X = numpy.random.default_rng(0).random((20_000, 32))
start = time.perf_counter()
kmbackend.sweep({}, n_init=1, device="cpu", n_threads=1, max_iter=2, ks=[2, 200], refine=False)
print(time.perf_counter() - start)
"""


def make_task(row: Row, threads: int) -> Task:
    X, rng = inputs.load(row.data), np.random.default_rng(0)
    if row.form.startswith("float"):
        X = X.astype(row.form)
    start = None
    if row.work not in ("sweep", "fit"):
        start = X[rng.choice(X.shape[0], row.ks[0], replace=False)]
        start = (start.toarray() if sp.issparse(start) else start).astype(np.promote_types(X.dtype, np.float32))
        start = start / np.linalg.norm(start, axis=1, keepdims=True) if row.metric == "cosine" else start
    X = np.asfortranarray(X) if row.form == "fortran" else X[: row.rows] if row.rows else X
    weights = rng.uniform(0.5, 2, X.shape[0]).astype(np.float32) if row.form == "weights" else None
    return Task(row, X, weights, start, threads)


def objective(task: Task, found) -> float:
    """The objective of anybody's labels at their best centres, by one float64 formula."""
    labels = np.asarray(getattr(found, "labels_", getattr(found, "labels", found))).astype(np.int64)
    X, n = task.X.astype(np.float64), len(labels)
    if task.row.metric == "manhattan":
        X = X.toarray() if sp.issparse(X) else X
        return sum(np.abs(X[labels == j] - np.median(X[labels == j], axis=0)).sum() for j in np.unique(labels))
    weights = np.ones(n) if task.weights is None else task.weights.astype(np.float64)
    squares = np.asarray((X.multiply(X) if sp.issparse(X) else X * X).sum(axis=1)).ravel()
    cosine = task.row.metric == "cosine"
    sums = sp.csr_array((weights / np.sqrt(squares) if cosine else weights, (labels, np.arange(n)))) @ X
    lengths = ((sums.toarray() if sp.issparse(sums) else sums) ** 2).sum(axis=1)
    if cosine:
        return float(weights.sum() - np.sqrt(lengths).sum())
    return float(weights @ squares - (lengths / np.maximum(np.bincount(labels, weights), 1e-300)).sum())


def measure(row: Row, contender: str, threads: int, repeats: int, limit: float) -> dict | None:
    """In the contender's own process: one call to warm up, then the median of the rest, each with its own seed."""
    import signal

    task = make_task(row, threads)
    call = CONTENDERS[contender](task)
    if call is None:
        return None
    seconds, results = [], []
    if contender == "kmbackend":  # a process's first small job never loads the kernels
        call(0)
    while len(seconds) < 2 or sum(seconds) < 1 or (len(seconds) <= repeats and sum(seconds) < ENOUGH_SECONDS):
        signal.alarm(math.ceil(limit) + 2 if limit < math.inf else 0)
        began = time.perf_counter()
        found = call(max(len(seconds) - 1, 0))
        seconds.append(time.perf_counter() - began)
        signal.alarm(0)
        results += [found] if len(results) <= repeats else []
        if contender != "kmbackend" and seconds[0] > ENOUGH_SECONDS:
            break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    objectives = [sum(objective(task, one) for one in found) for found in results[1:] or results if found]
    return {
        "seconds": statistics.median(seconds[1:] or seconds),
        "objective": statistics.mean(objectives) if objectives else None,
        "megabytes": peak / 1e6,
    }


def spawn(row: Row, contender: str, args: argparse.Namespace, limit: float = math.inf, **more: str) -> dict | None:
    job = json.dumps([row.name, contender, args.threads, args.repeats, limit])
    env = os.environ | more | {name + "_NUM_THREADS": str(args.threads) for name in ("OMP", "OPENBLAS", "MKL")}
    done = subprocess.run(
        [sys.executable, "-W", "ignore", __file__, "--job", job], env=env, capture_output=True, text=True
    )
    if done.returncode == 0:
        found = json.loads(done.stdout.splitlines()[-1])
        if found:
            print(f"  {row.name}: {contender} {found['seconds']:.4g} s", file=sys.stderr)
        return found
    reason = done.stderr.strip().splitlines()[-1] if done.returncode > 0 else f"stopped after {limit:.3g} s"
    print(f"  {row.name}: {contender}: {reason}", file=sys.stderr)
    return None


def fastest_peer(row: Row, args: argparse.Namespace) -> dict | None:
    best = None
    for name in args.peers:
        found = spawn(row, name, args, HOPELESS * best["seconds"] if best else math.inf)
        if found and (best is None or found["seconds"] < best["seconds"]):
            best = found | {"name": name}
    return best


def compile_seconds(X: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        command, env = [sys.executable, "-c", COMPILE.format(X)], os.environ | {"NUMBA_CACHE_DIR": empty}
        return float(subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout)


def draw(results: list[dict], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.8 + 0.27 * len(results)), layout="constrained")
    axes, ratios = figure.subplots(), [found["ratio"] for found in results]
    bars = axes.barh([found["row"] for found in results], ratios, color="#2b6cb0")
    axes.bar_label(bars, [f"{found['ratio']:.1f}x {found['peer']['name']}" for found in results], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times faster than the fastest peer", xscale="log", ylim=(len(results) - 0.4, -0.6))
    axes.set_xlim(min(ratios) / 2, 8 * max(ratios))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help=f"of {', '.join(TABLES)} and compile; by default all but grid")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=list(CONTENDERS)[1:], choices=list(CONTENDERS)[1:])
    parser.add_argument(
        "--avx2", action="store_true", help="also time the sweeps and steps with our kernels held to AVX2"
    )
    parser.add_argument("--chart", help="draw the ratios to this image file")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        name, *rest = json.loads(args.job)
        print(json.dumps(measure(ROWS[name], *rest)))
        return
    only = args.only or [*(table for table in TABLES if table != "grid"), "compile"]
    rows = [row for part in only for row in TABLES.get(part, [row for name, row in ROWS.items() if part in name])]
    print(
        "| Work | Ours, s | Fastest peer | Its time, s | Ratio | Our objective | Its objective | Peak MB, ours / its |"
    )
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    results, peers = [], {}
    for row in rows:
        ours, plain = spawn(row, "kmbackend", args), replace(row, refine=False)
        peer = peers[plain] = peers.get(plain) or fastest_peer(plain, args)
        if ours and peer:
            results.append({"row": row.name, "ratio": peer["seconds"] / ours["seconds"], "peer": peer})
            objectives = " | ".join(f"{side['objective']:.6g}" if side["objective"] else "" for side in (ours, peer))
            print(
                f"| {row.name} | {ours['seconds']:.3g} | {peer['name']} | {peer['seconds']:.3g} | "
                f"**{results[-1]['ratio']:.1f}** | {objectives} | {ours['megabytes']:.0f} / {peer['megabytes']:.0f} |",
                flush=True,
            )
    if args.avx2:
        print("\n| Work | Ours with AVX2 only, s | Ratio to the fastest peer, which keeps AVX-512 |\n|---|--:|--:|")
        for row in (row for row in rows if row in TABLES["sweeps"] + TABLES["steps"]):
            seconds = spawn(row, "kmbackend", args, **AVX2)["seconds"]
            print(f"| {row.name} | {seconds:.3g} | {peers[replace(row, refine=False)]['seconds'] / seconds:.1f} |")
    if "compile" in only:
        dense, sparse = compile_seconds("X"), compile_seconds("scipy.sparse.csr_array(X)")
        print(f"\nFirst call with an empty kernel cache: {dense:.1f} s dense, {sparse:.1f} s sparse.")
    if args.chart:
        draw([found for found in results if ROWS[found["row"]] not in TABLES["grid"]], args.chart)


if __name__ == "__main__":
    main()
