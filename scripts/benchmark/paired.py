"""Timing this tree against another commit. Each has a process, and they take turns, so both meet the same noise."""

import fcntl
import hashlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmark import inputs
from scripts.benchmark.measuring import Timer, contenders
from scripts.benchmark.revisions import ROOT
from scripts.benchmark.rows import Row
from scripts.benchmark.task import Call

TURN_SECONDS = 0.04  # a quicker call is repeated for this long, and its best time counts
LEAST_SECONDS = 0.6  # of turns, for each side


@dataclass(frozen=True)
class Turn:
    seconds: float
    digest: str | None  # of the labels and centers, if the call returns any


@dataclass(frozen=True)
class Comparison:
    before: float
    now: float
    ratio: float  # the median of now / before over the pairs of turns
    same_bytes: bool | None


def compare(row: Row, timer: Timer, other: Path) -> Comparison:
    """In each pair of turns both sides have the same seed, and so the same work."""
    before: list[Turn] = []
    now: list[Turn] = []
    with ExitStack() as stack:
        sides = [
            (stack.enter_context(_start(row, timer, other)), before),
            (stack.enter_context(_start(row, timer, ROOT)), now),
        ]
        for process, _ in sides:
            _answer(process)  # it has warmed up
        for seed in _seeds(before, timer):
            for process, turns in sides:
                print(seed, file=process.stdin, flush=True)
                turns.append(_answer(process))
            sides.reverse()
    pairs = list(zip(before, now, strict=True))
    same_bytes = all(old.digest == new.digest for old, new in pairs)
    return Comparison(
        before=statistics.median(turn.seconds for turn in before),
        now=statistics.median(turn.seconds for turn in now),
        ratio=statistics.median(new.seconds / old.seconds for old, new in pairs),
        same_bytes=same_bytes if before[0].digest else None,
    )


def compare_compiling(layout: str, timer: Timer, other: Path) -> Comparison:
    """The better of two first calls for each side."""
    times: dict[Path, list[float]] = {other: [], ROOT: []}
    for tree in (other, ROOT, ROOT, other):
        times[tree].append(timer.compiling(layout, tree))
    before = min(times[other])
    now = min(times[ROOT])
    return Comparison(before, now, now / before, None)


def _seeds(turns: list[Turn], timer: Timer) -> Iterator[int]:
    """0, 1, ... until the turns so far are enough. One that compiled a kernel does not count for more than the rest."""
    spent = 0.0
    while spent < timer.seconds and (len(turns) < timer.repeats or spent < LEAST_SECONDS):
        yield len(turns)
        spent = len(turns) * max(min(turn.seconds for turn in turns), TURN_SECONDS)


def _start(row: Row, timer: Timer, tree: Path) -> subprocess.Popen:
    job = json.dumps([asdict(row), timer.threads, str(tree)])
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, job]
    return subprocess.Popen(
        command, env=timer.environment(tree), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _answer(process: subprocess.Popen) -> Turn:
    line = process.stdout.readline()
    if not line:
        raise subprocess.CalledProcessError(process.wait(), process.args)
    return Turn(**json.loads(line))


def _serve(row: Row, threads: int, tree: Path) -> None:
    """In one side's process: a turn to warm up, and then one for each seed on stdin."""
    import kmbackend

    if Path(kmbackend.__file__).parent != tree / "kmbackend":
        raise SystemExit(f"kmbackend came from {kmbackend.__file__}, and not from {tree}")
    for _ in range(2):  # a process's first small job runs on NumPy, and would leave the kernels cold
        kmbackend.KMeans(2, refine=False).fit(np.eye(3))
    with open(inputs.CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # setting up may write the input, which only one side must do
        call = contenders(row, threads)["kmbackend"]()
    print(json.dumps(asdict(_turn(call, 0))), flush=True)
    for line in sys.stdin:
        print(json.dumps(asdict(_turn(call, int(line)))), flush=True)


def _turn(call: Call, seed: int) -> Turn:
    seconds: list[float] = []
    deadline = time.perf_counter() + TURN_SECONDS
    while not seconds or time.perf_counter() < deadline:
        began = time.perf_counter()
        found = call(seed)
        seconds.append(time.perf_counter() - began)
    return Turn(min(seconds), _digest(found) if isinstance(found, list) else None)


def _digest(fits: list[Any]) -> str:
    digest = hashlib.sha256()
    for fit in fits:
        arrays = (fit.labels_, fit.cluster_centers_) if hasattr(fit, "fit") else (fit.labels, fit.centers)
        for array in arrays:
            digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()


if __name__ == "__main__":
    fields, threads, tree = json.loads(sys.argv[1])
    _serve(Row(**fields), threads, Path(tree))
