"""Check the CUDA back end on a real card, then time it. It needs no network and no data, and takes under 8 minutes.

    python scripts/gpu_check.py [--only checks|benchmark] [--scale 0.1]

It goes on past a failure, so that one run shows everything, and then exits with 1. docs/gpu.md has the rules.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse as sp

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

SECONDS, CHECK_SECONDS, JOB_SECONDS = 465, 210, 45
ITERATIONS, RESTARTS = 20, 10
TESTS = ["backends/cuda", "backends/test_protocol.py", "test_cases.py", "test_prediction.py", "engine/test_lloyd.py"]


@dataclass(frozen=True)
class Work:
    """A sweep with restarts from random rows; or with one k, a single fit from the first rows."""

    n: int
    d: int | None  # None: documents of about 100 terms
    ks: range
    metric: str = "euclidean"

    @property
    def runs(self) -> list[int]:
        return [k for k in self.ks for _ in range(RESTARTS if k > 1 and len(self.ks) > 1 else 1)]

    def path(self, folder: str) -> Path:
        return Path(folder, f"{self.n}x{self.d}.npy" if self.d else "documents.npz")


WORK = {
    "sweep 1M x 300, k=1..10": Work(1_000_000, 300, range(1, 11)),
    "fit 1M x 128, k=1,024": Work(1_000_000, 128, range(1024, 1025)),
    "fit 10M x 128, k=64": Work(10_000_000, 128, range(64, 65)),
    "cosine sweep, 1M documents": Work(1_000_000, None, range(3, 22, 2), "cosine"),
    "Manhattan sweep 1M x 300": Work(1_000_000, 300, range(1, 11), "manhattan"),
}


def make_rows(n: int, d: int | None):
    """Overlapping groups: 200 Gaussians, or 12 topics over a Zipf vocabulary."""
    rng = np.random.default_rng(0)
    if d is None:
        terms = (50_000 ** rng.random((n, 130), np.float32)).astype(np.int32) - 1
        terms[:, :40] = (terms[:, :40] + 4000 * rng.integers(1, 13, (n, 1))) % 50_000
        terms.sort(axis=1)
        values = np.log(terms.ravel() + 2, dtype=np.float32)
        X = sp.csr_array((values, terms.ravel(), np.arange(n + 1, dtype=np.int32) * 130), shape=(n, 50_000))
        X.sum_duplicates()
        return X
    means, X = rng.standard_normal((200, d), np.float32) / 2, np.empty((n, d), np.float32)

    def fill(first: int) -> None:
        own, part = np.random.default_rng(first + 1), X[first : first + 50_000]
        part[...] = own.standard_normal(part.shape, np.float32) + means[own.integers(200, size=len(part))]

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, n, 50_000)))
    return X


def save_rows(folder: str, scale: float) -> None:
    for work in WORK.values():
        if not (path := work.path(folder)).exists():
            X = make_rows(max(int(work.n * scale), 2000), work.d)
            np.save(path, X) if work.d else sp.save_npz(path, X, compressed=False)


def agreement(scale: float) -> None:
    """The same seed gives the same bytes twice, and the CPU's labels and centres."""
    import kmbackend as kmb

    n, wrong = max(int(100_000 * scale), 200), []
    for d, metric in [(d, metric) for d in (96, None) for metric in ("euclidean", "manhattan", "cosine")]:
        X = make_rows(n if d else n // 5, d)
        first, *others = (
            kmb.sweep(X, [3, 40], metric=metric, n_init=3, max_iter=10, refine=False, device=device)
            for device in ("gpu", "gpu", "cpu")
        )
        for name, other in zip(("a second run", "the CPU"), others, strict=True):
            for k in (3, 40):
                if not np.array_equal(first[k].labels, other[k].labels):
                    wrong.append(f"{'dense' if d else 'sparse'}, {metric}, k={k}: labels differ from {name}'s")
                elif first[k].centers.tobytes() != other[k].centers.tobytes():
                    wrong.append(f"{'dense' if d else 'sparse'}, {metric}, k={k}: centres differ from {name}'s")
    sys.exit("\n".join(wrong) or None)


def timed(call, wait=lambda: None) -> tuple[float, float, object]:
    """The first call's seconds; the median of up to three more, which stop after 3 s; and the last result."""
    seconds = []
    while len(seconds) < 2 or (len(seconds) < 4 and sum(seconds[1:]) < 3):
        wait()
        began = time.perf_counter()
        result = call()
        wait()
        seconds.append(time.perf_counter() - began)
    return seconds[0], statistics.median(seconds[1:]), result


def solve(work: Work, X, start, device: str) -> float:
    """Through the public calls, so that checking, seeding and scoring are timed too. The sum of each k's objective."""
    import kmbackend as kmb

    options = {"metric": work.metric, "max_iter": ITERATIONS, "tol": 0, "refine": False, "device": device}
    if len(work.ks) == 1:
        return kmb.KMeans(work.ks[0], init=start, **options).fit(X).inertia_
    result = kmb.sweep(X, work.ks, init="random", n_init=RESTARTS, **options)
    return sum(result[k].objective for k in work.ks)


def on_card(X):
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(sp.csr_matrix(X)) if sp.issparse(X) else cupy.asarray(X)


def ours(work: Work, X, start) -> dict:
    import cupy

    cold, from_host, _ = timed(partial(solve, work, X, start, "gpu"))
    _, seconds, objective = timed(partial(solve, work, on_card(X), start, "gpu"), cupy.cuda.Device().synchronize)
    return {"seconds": seconds, "objective": objective, "note": f"from the host {from_host:.3g} s; cold {cold:.3g} s"}


def our_cpu(work: Work, X, start) -> dict:
    solve(work, X[:20_000], start, "cpu")
    began = time.perf_counter()
    objective = solve(work, X, start, "cpu")
    return {"seconds": time.perf_counter() - began, "objective": objective, "note": f"{os.cpu_count()} threads"}


def reference_on_cupy(work: Work, X, start) -> dict:
    """Run by run. All of a sweep would take minutes, so one run of its middle k stands for each."""
    import kmbackend as kmb
    from kmbackend.backends import cuda

    k, count, X = statistics.median_low(work.runs), len(work.runs), on_card(X)
    model = kmb.KMeans(k, work.metric, init=start if count == 1 else "random", n_init=1, tol=0, refine=False)
    with mock.patch("kmbackend.backends.devices.choose", return_value=cuda.open_reference(None)):
        model.set_params(max_iter=1, random_state=0).fit(X)
        began = time.perf_counter()
        model.set_params(max_iter=ITERATIONS).fit(X)
    seconds = time.perf_counter() - began
    if count == 1:
        return {"seconds": seconds, "objective": model.inertia_}
    return {"seconds": seconds * count, "note": f"estimated: {count} times one run of k={k}"}


def triton_peer(name: str, dtype: str, work: Work, X, start) -> dict:
    import torch

    exact = torch.from_numpy(X).cuda()
    x = exact.to(getattr(torch, dtype))
    fit = __import__(name).flash_kmeans if name == "flashlib" else __import__(name).batch_kmeans_Euclid

    def run(k: int):
        given = x[:k].clone()[None] if len(work.ks) == 1 else None
        return fit(x[None], k, max_iters=ITERATIONS, tol=0.0, init_centroids=given)[:2]

    def objective(labels, centres) -> float:
        pieces = zip(exact.split(200_000), labels[0].long().split(200_000), strict=True)
        return sum(float(((rows.double() - centres[0].double()[own]) ** 2).sum()) for rows, own in pieces)

    cold, seconds, found = timed(lambda: [run(k) for k in work.runs], torch.cuda.synchronize)
    objectives = [(k, objective(*result)) for k, result in zip(work.runs, found, strict=True)]
    best = sum(min(value for own, value in objectives if own == k) for k in work.ks)
    return {"seconds": seconds, "objective": best, "note": f"first call {cold:.3g} s"}


def fastkmeans(work: Work, X, start) -> dict:
    from fastkmeans import FastKMeans

    model = FastKMeans(work.d, work.ks[0], niter=ITERATIONS, tol=-1.0, max_points_per_centroid=None)
    return {"seconds": timed(partial(model.train, X))[1], "note": "float16, from the host, from its own start"}


# In the order of running, so that a shortage of time costs the least telling figures.
CONTENDERS = {
    "kmbackend": ours,
    "flashlib": partial(triton_peer, "flashlib", "float32"),
    "reference on CuPy": reference_on_cupy,
    "flashlib, float16": partial(triton_peer, "flashlib", "float16"),
    "kmbackend on the CPU": our_cpu,
    "flash_kmeans": partial(triton_peer, "flash_kmeans", "float32"),
    "fastkmeans": fastkmeans,
}


def takes_part(contender: str, work: Work) -> bool:
    if not contender.startswith("f"):
        return True
    installed = find_spec(contender.partition(",")[0]) is not None
    return installed and work.metric == "euclidean" and (contender != "fastkmeans" or len(work.ks) == 1)


def measure(name: str, contender: str, folder: str) -> None:
    work = WORK[name]
    X = np.load(work.path(folder)) if work.d else sp.load_npz(work.path(folder))
    print(json.dumps(CONTENDERS[contender](work, X, X[: work.ks[0]].copy() if len(work.ks) == 1 else None)))


def spawn(command: list, limit: float, **environment: str) -> tuple[int | None, str]:
    """The exit status, or None if time ran out, and the output."""
    if limit < 3:
        return None, ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            env = os.environ | environment
            status = subprocess.run(command, cwd=ROOT, env=env, stdout=log, stderr=log, timeout=limit).returncode
        except subprocess.TimeoutExpired:
            status = None
        log.seek(0)
        return status, log.read().strip()


def run_checks(scale: float) -> list[str]:
    """The names of those that failed. They run side by side, as they mostly wait for compilers."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", "-p", "no:cacheprovider"]
    checks = {f"tests/{path}": [*pytest, f"tests/{path}"] for path in TESTS}
    checks["the same bytes twice, and the CPU's"] = [sys.executable, __file__, "--agree", "--scale", str(scale)]
    if sanitizer := shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer"):
        for tool in ("memcheck", "racecheck"):
            options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            checks[f"compute-sanitizer {tool}"] = [sanitizer, *options, *pytest, "tests/backends/cuda/test_edges.py"]
    else:
        print("not run  compute-sanitizer, which is not installed")
    failed = []
    with ThreadPoolExecutor(len(checks)) as pool:
        results = pool.map(partial(spawn, limit=CHECK_SECONDS, KMB_TEST_BACKENDS="cuda"), checks.values())
        for name, (status, output) in zip(checks, results, strict=True):
            if status != 0 and name.startswith("compute-sanitizer") and "Device not supported" in output:
                print(f"not run  {name}, which does not support this device")
            elif status == 0:
                print(f"passed   {name}  {output.rpartition(chr(10))[2]}")
            else:
                print(f"FAILED   {name}{'' if status else f': unfinished after {CHECK_SECONDS} s'}\n{output[-4000:]}\n")
                failed.append(name)
    return failed


def run_benchmark(folder: str, deadline: float) -> list[str]:
    """Each contender runs in a process of its own. Only a failure of ours counts as one."""
    found, failed = {name: {} for name in WORK}, []
    for contender in CONTENDERS:
        for name in (name for name, work in WORK.items() if takes_part(contender, work)):
            limit = min(JOB_SECONDS * (2 if contender in ("kmbackend", "flashlib") else 1), deadline - time.monotonic())
            # The first fit starts from an empty kernel cache; the other rows then find most kernels compiled.
            cache = {"CUPY_CACHE_DIR": f"{folder}/kernels"} if contender == "kmbackend" else {}
            status, output = spawn([sys.executable, __file__, "--job", name, contender, folder], limit, **cache)
            if status == 0:
                found[name][contender] = json.loads([line for line in output.splitlines() if line[:2] == '{"'][-1])
            elif status is None:
                found[name][contender] = {"note": f"unfinished after {limit:.0f} s" if limit >= 3 else "no time left"}
            else:
                found[name][contender] = {"note": f"failed: {output.rpartition(chr(10))[2][:200]}"}
            if status != 0 and contender == "kmbackend":
                print(f"FAILED   {name}\n{output[-4000:]}\n")
                failed.append(name)
    print("\n| Work | Contender | Seconds | Times ours | Objective | Note |\n|---|---|--:|--:|--:|---|")
    for name, results in found.items():
        base = results["kmbackend"].get("seconds")
        for contender, result in results.items():
            seconds, objective = result.get("seconds"), result.get("objective")
            figures = [(seconds, ".3g"), (seconds and base and seconds / base, ".3g"), (objective, ".7g")]
            cells = [name, contender, *(format(x, form) if x else "" for x, form in figures), result.get("note", "")]
            print(f"| {' | '.join(cells)} |")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["checks", "benchmark"])
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows to use, for a small card")
    parser.add_argument("--agree", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    args, deadline = parser.parse_args(), time.monotonic() + SECONDS
    if args.job or args.agree:
        return measure(*args.job) if args.job else agreement(args.scale)
    from kmbackend.backends import cuda

    sys.stdout.reconfigure(line_buffering=True)
    machine = cuda.describe()
    if not machine["cards"]:
        sys.exit(f"FAILED: {machine['problem']}")
    print(f"{machine['cards'][0]['name']}, CUDA {machine['driver']}, CuPy {machine['cupy']}, scale {args.scale:g}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        saved = args.only != "checks" and pool.submit(save_rows, folder, args.scale)
        failed = [] if args.only == "benchmark" else run_checks(args.scale)
        if saved:
            saved.result()
            failed += run_benchmark(folder, deadline)
    sys.exit(f"\nFAILED: {'; '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
