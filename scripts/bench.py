"""Time kmbackend against its peers, and print Markdown tables. docs/benchmarks.md has the rules.

    pip install ".[bench]"
    KMB_DATASETS=... python scripts/bench.py [TABLE or part of a row's name ...]
    KMB_DATASETS=... python scripts/bench.py --against REVISION [TABLE ...]

Each contender runs in a process of its own, with the same threads.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).parents[1]))
from scripts.benchmark import paired
from scripts.benchmark.measuring import LAYOUTS, Result, Timer
from scripts.benchmark.rows import GROWTH, TABLES, THREADS, Row

HEADLINE = ("defaults", "sweeps", "steps", "fits", "sparse", "manhattan", "predict", "small")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
SAME_OBJECTIVE = 5e-5  # float32 peers drift this far from the same start
MOST_SLOWDOWN = 1.1  # against another commit, a row that is slower than this is marked


def heading(*titles: str) -> None:
    """Numbers go to the right."""
    print()
    line("Work", *titles)
    print("|---|" + "".join("---|" if title == "Fastest peer" else "--:|" for title in titles))


def line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def objectives(ours: Result, peer: Result) -> list[str]:
    """Both sides' means over the seeds that both ran, and how many those are."""
    seeds = min(len(ours.objectives), len(peer.objectives))
    if not seeds:
        return ["", "", ""]
    mine = mean(ours.objectives[:seeds])
    its = mean(peer.objectives[:seeds])
    worse = f" (**{mine / its - 1:.2%} worse**)" if mine > its * (1 + SAME_OBJECTIVE) else ""
    return [f"{mine:.6g}{worse}", f"{its:.6g}", str(seeds)]


def against_peers(rows: list[Row], timer: Timer, only: list[str] | None) -> dict[Row, tuple[Result, Result]]:
    has_objectives = not set(rows) <= {*TABLES["reading"], *TABLES["scoring"]}
    judged = ["Our objective", "Its objective", "Seeds"] if has_objectives else []
    heading("Ours, s", "Fastest peer", "Its time, s", "Ratio", *judged, "Peak MB, ours / its")
    results = {}
    peers = {}
    for row in rows:
        ours = timer.time(row)
        plain = replace(row, refine=False)
        if plain not in peers:
            peers[plain] = timer.fastest_peer(plain, only)
        peer = peers[plain]
        if ours and peer:
            results[row] = ours, peer
            times = f"{ours.seconds:.3g}", peer.name, f"{peer.seconds:.3g}", f"**{peer.seconds / ours.seconds:.1f}**"
            memory = f"{ours.megabytes:.0f} / {peer.megabytes:.0f}"
            line(row.name, *times, *objectives(ours, peer)[: len(judged)], memory)
    return results


def against_revision(rows: list[Row], first_call: bool, timer: Timer, revision: str) -> None:
    def show(name: str, found: paired.Comparison) -> None:
        ratio = f"{found.ratio:.2f}" + (" (**slower**)" if found.ratio > MOST_SLOWDOWN else "")
        same = {True: "yes", False: "**no**", None: ""}[found.same_bytes]
        line(name, f"{found.before:.3g}", f"{found.now:.3g}", ratio, same)

    other = paired.unpack(revision)
    heading(f"{revision}, s", "This tree, s", "Ratio", "Same labels and centres")
    for row in rows:
        show(row.name, paired.compare(row, timer, other))
    if first_call:
        for layout in LAYOUTS:
            show(f"first compile, {layout}", paired.compare_compiling(layout, timer, other))


def avx2(results: dict[Row, tuple[Result, Result]], timer: Timer) -> None:
    heading("Ours with AVX2 only, s", "Ratio to the fastest peer, which keeps AVX-512")
    for row, (_, peer) in results.items():
        if row not in TABLES["sweeps"] + TABLES["steps"]:
            continue
        ours = timer.time(row, **AVX2)
        if ours:
            line(row.name, f"{ours.seconds:.3g}", f"{peer.seconds / ours.seconds:.1f}")


def threads(timer: Timer) -> None:
    heading("1 thread, s", f"{timer.threads} threads, s", "Speed-up")
    for row in THREADS:
        one = replace(timer, threads=1).time(row)
        many = timer.time(row)
        if one and many:
            line(row.name, f"{one.seconds:.3g}", f"{many.seconds:.3g}", f"**{one.seconds / many.seconds:.2f}**")


def growth(timer: Timer) -> None:
    heading("An iteration on a tenth of the rows, ms", "On all, ms", "Growth")
    for row in GROWTH:
        tenth = timer.time(replace(row, rows=row.rows // 10))
        whole = timer.time(row)
        if tenth and whole:
            small = 1000 * tenth.seconds / tenth.iterations
            large = 1000 * whole.seconds / whole.iterations
            line(row.name, f"{small:.3g}", f"{large:.3g}", f"**{large / small:.1f}**")


def compiling(timer: Timer) -> None:
    times = ", ".join(f"{timer.compiling(layout):.1f} s {layout}" for layout in LAYOUTS)
    print(f"\nFirst call with an empty kernel cache: {times}.")


def draw(results: dict[Row, tuple[Result, Result]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.8 + 0.27 * len(results)), layout="constrained")
    axes = figure.subplots()
    ratios = [peer.seconds / ours.seconds for ours, peer in results.values()]
    bars = axes.barh([row.name for row in results], ratios, color="#2b6cb0")
    labels = [f"{ratio:.1f}x {peer.name}" for ratio, (_, peer) in zip(ratios, results.values(), strict=True)]
    axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="times faster than the fastest peer", xscale="log", ylim=(len(results) - 0.4, -0.6))
    axes.set_xlim(min(ratios) / 2, 8 * max(ratios))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    alone = {"threads": threads, "growth": growth, "compile": compiling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help=f"of {', '.join(TABLES | alone)}; by default, up to small, and compile")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="+", help="only these, named as in the tables; likely: each row's last winner")
    parser.add_argument("--against", metavar="REVISION", help="time this tree against that commit, and no peers")
    parser.add_argument("--avx2", action="store_true", help="also time the sweeps and steps with our kernels on AVX2")
    parser.add_argument("--chart", help="draw the headline ratios to this image file")
    args = parser.parse_args()
    only = args.only or [*HEADLINE, "compile"]
    timer = Timer(args.threads, args.repeats)
    printed: dict[str, list[Row]] = {}  # the headline tables and single rows are printed as one
    for part in only:
        if part in alone:
            continue
        rows = TABLES.get(part) or [row for table in TABLES.values() for row in table if part in row.name]
        if not rows:
            parser.error(f"{part!r} is neither a table nor part of a row's name")
        title = part if part in TABLES and part not in HEADLINE else "headline"
        printed[title] = list(dict.fromkeys(printed.get(title, []) + rows))
    if args.against:
        if args.peers or args.avx2 or args.chart or {"threads", "growth"} & set(only):
            parser.error("--against takes only tables of rows, and compile")
        against_revision([row for rows in printed.values() for row in rows], "compile" in only, timer, args.against)
        return
    results = {title: against_peers(rows, timer, args.peers) for title, rows in printed.items()}
    if args.avx2 and "headline" in results:
        avx2(results["headline"], timer)
    for part in filter(alone.get, only):
        alone[part](timer)
    if args.chart and "headline" in results:
        draw(results["headline"], args.chart)


if __name__ == "__main__":
    main()
