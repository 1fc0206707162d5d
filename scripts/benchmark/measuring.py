"""Timing one contender on one row, in a process of its own, and finding a row's fastest peer."""

import json
import math
import os
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from scripts.benchmark import clustering, commands, inputs, reading, scoring
from scripts.benchmark.rows import Row
from scripts.benchmark.task import Call, objectives

ROOT = Path(__file__).parents[2]
JOBS = {"kmb": commands, "read": reading, "internal": scoring, "external": scoring}
HOPELESS = 1.3  # a peer is stopped once a call has taken this many times the fastest peer's,
SLACK, COLD_SLACK, IMPORT_SLACK = 0.1, 1, 5  # plus these seconds: for a later call, a first one, or one that imports
LEAST_SECONDS, MOST_SECONDS = 0.5, 8  # of calls; a call that takes longer is timed once
MOST_SEEDS = 20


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

    def time(self, row: Row, name: str = "kmbackend", best: float = math.inf, **more: str) -> Result | None:
        """The contender's result, unless it fails or is slower than `best` seconds."""
        env = os.environ | more | {f"{pool}_NUM_THREADS": str(self.threads) for pool in ("OMP", "OPENBLAS", "MKL")}
        # Everybody imports from bytecode, as after `pip install`.
        env |= {"PYTHONPYCACHEPREFIX": str(inputs.CACHE / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
        job = json.dumps([asdict(self), asdict(row), name, best])
        command = [sys.executable, "-W", "ignore", "-m", __name__, job]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        found = None if done.returncode else Result(**json.loads(done.stdout.splitlines()[-1]))
        failure = done.stderr.strip().splitlines()[-1] if done.returncode > 0 else "stopped"
        print(f"  {row.name}: {name}: {f'{found.seconds:.4g} s' if found else failure}", file=sys.stderr)
        return found if found and found.seconds < best else None

    def fastest_peer(self, row: Row, only: list[str] | None = None) -> Result | None:
        names = [name for name in contenders(row, self.threads) if name != "kmbackend" and (not only or name in only)]
        best = None
        for name in sorted(names, key=lambda name: name != row.likely):
            best = self.time(row, name, best.seconds if best else math.inf) or best
        return best

    def measure(self, row: Row, name: str, best: float) -> Result:
        """In the contender's process: the median of its calls, each with its own seed.

        The first call warms a peer up, but counts if it is the quicker. Ours may compile, so we get a spare one.
        """
        call = contenders(row, self.threads)[name]()
        command = row.work.startswith("kmb")
        if command:  # an exception, unlike the signal, also ends the command
            signal.signal(signal.SIGALRM, lambda *_: sys.exit("stopped"))
        if name == "kmbackend":
            call(0)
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
            results += [found] * (len(results) < seeds)
            if sum(seconds) > MOST_SECONDS:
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
