"""Timing one contender on one row, in a process of its own, and finding a row's fastest peer."""

import json
import math
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from scripts.benchmark import clustering, commands, embedding, inputs, reading, revisions, scoring
from scripts.benchmark.revisions import ROOT
from scripts.benchmark.rows import Row
from scripts.benchmark.task import Call, objectives

JOBS = {"kmb": commands, "read": reading, "embed": embedding, "internal": scoring, "external": scoring}
HOPELESS = 1.3  # a peer is stopped once a call has taken this many times the fastest peer's, plus some slack:
SLACK = 0.1  # seconds, for a later call
COLD_SLACK = 1  # for a first call
IMPORT_SLACK = 5  # for a first call that imports
LEAST_SECONDS = 0.5  # of calls
MOST_SEEDS = 20

LAYOUTS = {"dense": "X", "sparse": "scipy.sparse.csr_array(X)"}
FIRST_CALL = """
import time, numpy, scipy.sparse, kmbackend.sweeping
X = numpy.random.default_rng(0).random((20_000, 32))
start = time.perf_counter()
kmbackend.sweep({}, n_init=1, device="cpu", n_threads=1, max_iter=2, ks=[2, 200], refine=False)
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float
    objectives: list[float]  # for the seeds 0, 1, ...
    megabytes: float
    iterations: int | None  # of the first fit, if it tells


@dataclass(frozen=True)
class Timer:
    threads: int
    repeats: int
    seconds: float  # calls stop after this many in all, so a longer one is timed once

    def environment(self, tree: Path = ROOT) -> dict[str, str]:
        """That of a process that takes kmbackend from `tree`."""
        env = os.environ | {f"{pool}_NUM_THREADS": str(self.threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        # Everybody imports from bytecode, as after `pip install`.
        env |= {"PYTHONPYCACHEPREFIX": str(inputs.CACHE / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tree), str(ROOT), env.get("PYTHONPATH")]))
        return env

    def time(self, row: Row, name: str = "kmbackend", best: float = math.inf, **more: str) -> Result | None:
        """The contender's result, unless it fails or is slower than `best` seconds.

        "kmbackend at REVISION" is that commit's package, with its default budget.
        """
        contender, _, revision = name.partition(" at ")
        tree = revisions.unpack(revision) if revision else ROOT
        job = json.dumps([asdict(self), asdict(replace(row, passes=None) if revision else row), contender, best])
        command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, job]
        done = subprocess.run(command, env=self.environment(tree) | more, capture_output=True, text=True)
        if done.returncode:
            failure = done.stderr.strip().splitlines()[-1] if done.returncode > 0 else "stopped"
            print(f"  {row.name}: {name}: {failure}", file=sys.stderr)
            return None
        found = replace(Result(**json.loads(done.stdout.splitlines()[-1])), name=name)
        print(f"  {row.name}: {name}: {found.seconds:.4g} s", file=sys.stderr)
        return found if found.seconds < best else None

    def compiling(self, layout: str, tree: Path = ROOT) -> float:
        """The seconds of a first call with an empty kernel cache."""
        command = [sys.executable, "-P", "-c", FIRST_CALL.format(LAYOUTS[layout])]
        with tempfile.TemporaryDirectory() as empty:
            env = self.environment(tree) | {"NUMBA_CACHE_DIR": empty}
            return float(subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout)

    def peers(self, row: Row) -> list[Result]:
        """The row's named peers, in order, or else the fastest of those that do equal work."""
        found = [self.time(row, name) for name in row.peers] if row.peers else [self._fastest_peer(row)]
        return [result for result in found if result]

    def _fastest_peer(self, row: Row) -> Result | None:
        names = [name for name in contenders(row, self.threads) if name != "kmbackend"]
        names.sort(key=lambda name: name != row.likely)
        best = None
        for name in names:
            best = self.time(row, name, best.seconds if best else math.inf) or best
        return best

    def measure(self, row: Row, name: str, best: float) -> Result:
        """In the contender's process: the median of its calls, each with its own seed.

        The first call warms a peer up, but counts if it is the quicker. Ours may compile, so we get spare ones.
        """
        call = contenders(row, self.threads)[name]()
        command = row.work.startswith("kmb")
        if command:  # an exception, unlike the signal, also ends the command
            signal.signal(signal.SIGALRM, lambda *_: sys.exit("stopped"))
        if name.startswith("kmbackend"):
            began = time.perf_counter()
            call(0)
            if time.perf_counter() - began < LEAST_SECONDS:
                call(0)  # a process's first small job runs on NumPy, and leaves the kernels cold
        seconds = []
        results = []
        seeds = self.repeats if row.work == "steps" else MOST_SEEDS
        cold_slack = IMPORT_SLACK if row.work.split()[0] in JOBS else COLD_SLACK
        while sum(seconds[1:]) < LEAST_SECONDS or len(seconds) < self.repeats:
            if best < math.inf:
                signal.setitimer(signal.ITIMER_REAL, HOPELESS * best + (SLACK if seconds else cold_slack))
            began = time.perf_counter()
            found = call(len(seconds))
            seconds.append(time.perf_counter() - began)
            signal.setitimer(signal.ITIMER_REAL, 0)
            if len(results) < seeds:
                results.append(found)
            if sum(seconds) > self.seconds:
                break
        usage = resource.getrusage(resource.RUSAGE_CHILDREN if command else resource.RUSAGE_SELF)
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        median = min(statistics.median(seconds), statistics.median(seconds[1:] or seconds))
        iterations = getattr(results[0][0], "n_iter_", None) if isinstance(results[0], list) else None
        judged = objectives(row, results) if median < best else []
        return Result(name, median, judged, megabytes, iterations and int(iterations))


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    return JOBS.get(row.work.split()[0], clustering).contenders(row, threads)


if __name__ == "__main__":
    timer, row, name, best = json.loads(sys.argv[1])
    print(json.dumps(asdict(Timer(**timer).measure(Row(**row), name, best))))
