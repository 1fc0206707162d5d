"""Measure streaming and Dask: the figures in docs/benchmarks.md.

    python scripts/bench_scaling.py write big.npy --gb 4
    python scripts/bench_scaling.py stream big.npy --memory 512MB
    python scripts/bench_scaling.py cluster rows.npy
    python scripts/bench_scaling.py traffic rows.npy

`stream` needs Linux. `cluster` needs dask-ml, and starts two worker processes on loopback.
"""

import argparse
import multiprocessing
import pickle
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import kmbackend as kmb
from kmbackend.engine.lloyd import converge

WRITTEN_ROWS = 50_000


def write(args: argparse.Namespace) -> None:
    """A float32 file of 20 overlapping Gaussian groups."""
    rng = np.random.default_rng(0)
    n = int(args.gb * 1e9 / 4 / args.columns)
    means = rng.standard_normal((20, args.columns), np.float32) / 4
    rows = np.lib.format.open_memmap(args.file, "w+", np.float32, (n, args.columns))
    for top in range(0, n, WRITTEN_ROWS):
        part = rows[top : top + WRITTEN_ROWS]
        part[:] = rng.standard_normal(part.shape, np.float32) + means[rng.integers(20, size=len(part))]
    rows.flush()


def anonymous_bytes() -> int:
    """The process's own memory, without the pages of mapped files."""
    (count,) = re.findall(r"RssAnon:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(count)


def timed_sweep(args: argparse.Namespace, streamed: bool) -> str:
    """One sweep, in a process of its own so that the peak is its alone."""
    X = np.load(args.file, mmap_mode="r" if streamed else None)
    peak = [0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], anonymous_bytes())

    options = {"metric": args.metric, "n_init": args.restarts, "max_iter": args.max_iter}
    for _ in range(2):  # loads the kernels
        kmb.sweep(np.array(X[:5000]), [2], **options)
    threading.Thread(target=watch, daemon=True).start()
    seconds, result = timed(
        lambda: kmb.sweep(X, range(1, args.k + 1), memory=args.memory if streamed else None, **options)
    )
    done.set()
    digest = zlib.crc32(b"".join(run.centers.tobytes() + zlib.crc32(run.labels).to_bytes(4) for run in result))
    return f"{seconds:7.1f} s  peak {peak[0] / 1e6:6.0f} MB  labels and centres {digest:08x}"


def stream(args: argparse.Namespace) -> None:
    """The same sweep in memory and streamed. They do the same iterations, so their times compare directly."""
    for name in args.only or ("memory", "streamed"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"{name:9}", process.submit(timed_sweep, args, name == "streamed").result())


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


@contextmanager
def on_two_workers(path: Path) -> Iterator[tuple[Any, Any]]:
    """A client, and the file as a Dask array of eight chunks that the workers hold."""
    import dask
    import dask.array as da
    from distributed import Client, wait

    from kmbackend.sources.dask.connection import local_cluster

    mapped = np.load(path, mmap_mode="r")
    ends = np.linspace(0, len(mapped), 9).astype(int).tolist()
    with local_cluster(2, 2) as workers, Client(workers) as client:
        chunks = [
            da.from_delayed(dask.delayed(read_rows)(path.resolve(), a, b), (b - a, mapped.shape[1]), np.float32)
            for a, b in pairwise(ends)
        ]
        X = da.concatenate(chunks).persist()
        wait(X)
        yield client, X


def read_rows(path: Path, start: int, stop: int) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[start:stop], np.float32)


def cluster(args: argparse.Namespace) -> None:
    """Default fits, one for each k, against dask-ml's. Both objectives are worked out here, from the centers."""
    from dask_ml.cluster import KMeans

    def ours(X: Any) -> list[np.ndarray]:
        if len(args.ks) == 1:
            return [kmb.KMeans(args.ks[0], n_init=args.restarts, random_state=0).fit(X).cluster_centers_]
        return [run.centers for run in kmb.sweep(X, args.ks, n_init=args.restarts)]

    def theirs(X: Any) -> list[np.ndarray]:
        restarts = ([KMeans(k, random_state=seed).fit(X) for seed in range(args.restarts)] for k in args.ks)
        return [min(fits, key=lambda fit: fit.inertia_).cluster_centers_ for fits in restarts]

    rows = np.load(args.file, mmap_mode="r")
    with on_two_workers(args.file) as (_, X):
        for name in args.only or ("kmbackend", "dask-ml"):
            for _ in range(2):  # loads each library's kernels on the workers
                warm = kmb.KMeans(2, max_iter=2) if name == "kmbackend" else KMeans(2, init_max_iter=1, max_iter=1)
                warm.fit(X[::50])
            fit = ours if name == "kmbackend" else theirs
            seconds, centers = timed(partial(fit, X))
            print(f"{name:9} {seconds:7.2f} s  objectives", *(f"{squared_error(rows, each):.6g}" for each in centers))


def squared_error(rows: np.ndarray, centers: np.ndarray) -> float:
    from sklearn.metrics import pairwise_distances_argmin_min

    parts = (np.asarray(rows[top : top + WRITTEN_ROWS], np.float64) for top in range(0, len(rows), WRITTEN_ROWS))
    return float(sum((pairwise_distances_argmin_min(part, np.float64(centers))[1] ** 2).sum() for part in parts))


def traffic(args: argparse.Namespace) -> None:
    """The tasks, bytes and seconds of one iteration."""
    from distributed import get_task_stream

    from kmbackend.engine.runs import RunBatch
    from kmbackend.options import Options
    from kmbackend.sources import open_source

    with on_two_workers(args.file) as (client, X), open_source(X, Options(), centers=1e3, fitting=True) as source:
        batch = RunBatch(source, [X[: args.k].compute()])
        converge(batch, 1, 0)
        seconds, _ = timed(lambda: converge(batch, 19, 0))
        passes = batch.n_iter[0]  # the earlier update stands for the last assignment
        idle, _ = timed(lambda: [source.stored(np.zeros(1, int)) for _ in range(50)])
        sizes = []
        submit = client.submit

        def weighed(function: Any, state: Any, call: Any, **options: Any) -> Any:
            future = submit(function, state, call, **options)
            sizes.append((len(pickle.dumps(call)), len(pickle.dumps(future.result()))))
            return future

        client.submit = weighed
        with get_task_stream(client) as tasks:
            converge(batch, 0, 0)
        print(
            f"{source.n} x {source.d}, k={args.k}, {source.exact_sum.limbs} limbs: {len(tasks.data)} tasks an iteration"
        )
        print(f"bytes to and from each worker: {sizes}")
        print(f"{1e3 * seconds / passes:.0f} ms an iteration over {passes}; an empty call takes {20 * idle:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command, options in {
        write: {"gb": 4.0, "columns": 384},
        stream: {"memory": "512MB", "metric": "euclidean", "k": 10, "restarts": 2, "max_iter": 20},
        cluster: {"ks": [10], "restarts": 1},
        traffic: {"k": 100},
    }.items():
        own = commands.add_parser(command.__name__, help=command.__doc__)
        own.set_defaults(command=command)
        own.add_argument("file", type=Path, help="a .npy file")
        for name, default in options.items():
            kind = {"type": int, "nargs": "+"} if isinstance(default, list) else {"type": type(default)}
            own.add_argument(f"--{name.replace('_', '-')}", default=default, help=f"default: {default}", **kind)
        if command in (stream, cluster):
            own.add_argument("--only", nargs=1, help="run one side alone, by the name that it prints")
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
