"""Check the CUDA back end on a real card, then time it. It needs no network and no data.

    python scripts/gpu_check.py [--only checks|benchmark] [--scale 0.1]

It goes on past a failure, so that one run shows everything, and then exits with 1. docs/benchmarks.md has the rules.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.benchmark.on_card import CONTENDERS, WORK, make_rows  # noqa: E402

NEEDED = [
    "array_api_compat",
    "cupy",
    "numba",
    "numpy",
    "pandas",
    "psutil",
    "pyarrow",
    "pytest",
    "rich",
    "scipy",
    "sklearn",
    "threadpoolctl",
    "typer",
]
CHECK_SECONDS = 300
CONTENDER_SECONDS = 200
TESTS = [
    *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("tests/backends/cuda/test_*.py")),
    "kmbackend/contract/test_protocol.py",
    "kmbackend/contract/test_jobs.py",
    "tests/test_cases.py",
    "tests/test_prediction.py",
    "tests/engine/test_lloyd.py",
]
SANITIZED = [
    "tests/backends/cuda/test_edges.py",
    "tests/backends/cuda/test_tensor.py::test_ragged_shapes_are_right_and_mostly_proved",
]


def missing(modules: list[str]) -> list[str]:
    return [name for name in modules if find_spec(name) is None]


def agreement(scale: float) -> None:
    """By default and within a budget, a seed gives the same bytes twice, and the CPU's labels and centers."""
    import kmbackend as kmb

    n = max(int(100_000 * scale), 1000)
    ks = [3, 40]
    wrong = []
    for layout, X in [("dense", make_rows(n, 96).get()), ("sparse", make_rows(n // 10, None).get())]:
        for metric, passes in product(("euclidean", "manhattan", "cosine"), ("auto", 1.5)):
            sweep = partial(kmb.sweep, X, ks, metric=metric, n_init=3, passes=passes)
            first = sweep(device="gpu")
            for name, other in [("a second run", sweep(device="gpu")), ("the CPU", sweep(device="cpu"))]:
                for k in ks:
                    if first[k].labels.tobytes() != other[k].labels.tobytes():
                        wrong.append(f"{layout}, {metric}, {passes=}, k={k}: labels differ from {name}'s")
                    elif first[k].centers.tobytes() != other[k].centers.tobytes():
                        wrong.append(f"{layout}, {metric}, {passes=}, k={k}: centres differ from {name}'s")
    sys.exit("\n".join(wrong) or None)


def stop(process: subprocess.Popen) -> None:
    """With all that it started, which would otherwise go on using the card."""
    import psutil

    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.kill()
    process.wait()


def spawn(command: list, limit: float, **environment: str) -> tuple[int | None, str]:
    """The exit status, or None if time ran out, and the output."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, stdout=log, stderr=log)
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            status = None
            stop(process)
        log.seek(0)
        return status, log.read().strip()


def run_checks(scale: float) -> list[str]:
    """The names of those that failed. They run side by side, as they mostly wait for compilers."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", "-p", "no:cacheprovider"]
    checks = {path: [*pytest, path] for path in TESTS}
    checks["the same bytes twice, and the CPU's"] = [sys.executable, __file__, "--agree", "--scale", str(scale)]
    if sanitizer := shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer"):
        for tool in ("memcheck", "racecheck"):
            options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            checks[f"compute-sanitizer {tool}"] = [sanitizer, *options, *pytest, *SANITIZED]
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


def time_contender(contender: str, scale: float, targets: dict, **environment: str) -> dict[str, dict]:
    """Its result for each work that it takes, from a process of its own."""
    command = [sys.executable, "scripts/benchmark/on_card.py", contender, str(scale), json.dumps(targets)]
    status, output = spawn(command, CONTENDER_SECONDS, **environment)
    takes = CONTENDERS[contender][2]
    results = {name: {"note": "unfinished"} for name, work in WORK.items() if takes(work)}
    for line in output.splitlines():
        if line.startswith('{"work"'):
            result = json.loads(line)
            results[result["work"]] = result
            print(f"timed    {contender}: {line}")
    if not all("seconds" in result for result in results.values()):
        print(f"{contender} did not finish all its work (status {status}):\n{output[-4000:]}\n")
    return results


def run_benchmark(peers: list[str], scale: float) -> list[str]:
    """Print the table. Only a failure of ours counts as one."""
    with tempfile.TemporaryDirectory() as empty_cache:  # so that the first call of the first work compiles everything
        ours = time_contender("kmbackend", scale, {}, CUPY_CACHE_DIR=empty_cache)
    targets = {name: result.get("objective") for name, result in ours.items() if not WORK[name].plain}
    found = {"kmbackend": ours} | {peer: time_contender(peer, scale, targets) for peer in peers}
    print("\n| Work | Contender | Seconds | Times ours | Objective | Note |\n|---|---|--:|--:|--:|---|")
    for name in WORK:
        for contender, results in found.items():
            if result := results.get(name):
                seconds = result.get("seconds")
                base = ours[name].get("seconds")
                ratio = seconds and base and seconds / base
                figures = [(seconds, ".3g"), (ratio, ".3g"), (result.get("objective"), ".6g")]
                cells = [name, contender, *(format(x, form) if x else "" for x, form in figures), result["note"]]
                print(f"| {' | '.join(cells)} |")
    own = {contender: results for contender, results in found.items() if contender.startswith("kmbackend")}
    return [
        f"{who}: {name}" for who, results in own.items() for name, result in results.items() if "seconds" not in result
    ]


def installed_peers() -> list[str]:
    peers = []
    for name, (_, modules, _) in CONTENDERS.items():
        if absent := missing(modules):
            print(f"not run  {name}, which needs {' and '.join(absent)}")
        elif name != "kmbackend":
            peers.append(name)
    return peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["checks", "benchmark"])
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows to use, for a small card")
    parser.add_argument("--agree", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if absent := missing(NEEDED):
        sys.exit(f'FAILED: these modules are missing: {", ".join(absent)}. Run: pip install ".[cuda13,test]"')
    if args.agree:
        return agreement(args.scale)
    from kmbackend.backends.cuda import opening

    sys.stdout.reconfigure(line_buffering=True)
    machine = opening.describe()
    if not machine["cards"]:
        sys.exit(f"FAILED: {machine['problem']}")
    print(f"{machine['cards'][0]['name']}, CUDA {machine['driver']}, CuPy {machine['cupy']}, scale {args.scale:g}")
    peers = [] if args.only == "checks" else installed_peers()
    failed = [] if args.only == "benchmark" else run_checks(args.scale)
    if args.only != "checks":
        failed += run_benchmark(peers, args.scale)
    sys.exit(f"\nFAILED: {'; '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
