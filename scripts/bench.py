"""Time kmbackend against its peers, and print Markdown tables. docs/benchmarks.md has the rules.

    pip install ".[bench]"
    KMB_DATASETS=... python scripts/bench.py [TABLE, or a row's name or part of it ...]
    KMB_DATASETS=... python scripts/bench.py --against REVISION [TABLE ...]

Each contender runs in a process of its own, with the same threads.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, mean

sys.path.insert(0, str(Path(__file__).parents[1]))
from kmbackend.numerics.cores import usable_cores
from scripts.benchmark import chart, paired, revisions
from scripts.benchmark.measuring import LAYOUTS, Result, Timer
from scripts.benchmark.rows import DENSE_SWEEPS, GROWTH, TABLES, THREADS, Row

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_SIMD_LEVEL": "AVX2",
}
SAME_OBJECTIVE = 5e-5  # float32 peers drift this far from the same start
LUCK = 5e-4  # of a seed; a peer that is sooner, and within this of our objective, is marked
MOST_SLOWDOWN = 1.1  # against another commit, a row that is slower than this is marked

Results = dict[Row, list[Result]]  # ours, and then the peers'


def heading(*titles: str) -> None:
    """Numbers go to the right."""
    print()
    line("Work", *titles)
    print("|---|" + "".join("---|" if title == "Peer" else "--:|" for title in titles))


def line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def shared_seeds(ours: Result, peer: Result) -> tuple[float, float, int]:
    """Both sides' mean objectives over the seeds that both ran, and how many those are."""
    seeds = min(len(ours.objectives), len(peer.objectives))
    return mean(ours.objectives[:seeds]), mean(peer.objectives[:seeds]), seeds


def objectives(ours: Result, peer: Result) -> list[str]:
    if not (ours.objectives and peer.objectives):
        return ["", "", ""]
    mine, its, seeds = shared_seeds(ours, peer)
    worse = f" (**{mine / its - 1:.2%} worse**)" if mine > its * (1 + SAME_OBJECTIVE) else ""
    return [f"{mine:.6g}{worse}", f"{its:.6g}", str(seeds)]


def against_peers(rows: list[Row], timer: Timer) -> Results:
    has_objectives = not set(rows) <= {*TABLES["reading"], *TABLES["embedding"], *TABLES["scoring"]}
    judged = ["Our objective", "Its objective", "Seeds"] if has_objectives else []
    heading("Ours, s", "Peer", "Its time, s", "Ratio", *judged, "Peak MB, ours / its")
    results = {}
    for row in rows:
        ours = timer.time(row)
        peers = timer.peers(row) if ours else []
        if not (ours and peers):
            line(row.name, "**failed**")
            continue
        results[row] = [ours, *peers]
        peer = peers[0]
        times = f"{ours.seconds:.3g}", peer.name, f"{peer.seconds:.3g}", f"**{peer.seconds / ours.seconds:.1f}**"
        memory = f"{ours.megabytes:.0f} / {peer.megabytes:.0f}"
        line(row.name, *times, *objectives(ours, peer)[: len(judged)], memory)
    if all(row in results for row in DENSE_SWEEPS):
        ratio = geometric_mean(results[row][1].seconds / results[row][0].seconds for row in DENSE_SWEEPS)
        print(f"\nThe geometric mean of the dense sweeps' ratios is {ratio:.1f}.")
    return results


def other_peers(results: Results) -> None:
    others = [(row, ours, peer) for row, (ours, _, *rest) in results.items() for peer in rest]
    if others:
        heading("Peer", "Its time, s", "Ratio", "Its objective over ours", "Its peak MB")
    for row, ours, peer in others:
        mine, its, _ = shared_seeds(ours, peer)
        ahead = peer.seconds < ours.seconds and its <= mine * (1 + LUCK)
        gap = f"{its / mine - 1:+.2%}" + (" (**sooner, and as low**)" if ahead else "")
        times = f"{peer.seconds:.3g}", f"{peer.seconds / ours.seconds:.1f}"
        line(row.name, peer.name, *times, gap, f"{peer.megabytes:.0f}")


def against_revision(rows: list[Row], first_call: bool, timer: Timer, revision: str) -> None:
    def show(name: str, found: paired.Comparison) -> None:
        ratio = f"{found.ratio:.2f}" + (" (**slower**)" if found.ratio > MOST_SLOWDOWN else "")
        same = {True: "yes", False: "**no**", None: ""}[found.same_bytes]
        line(name, f"{found.before:.3g}", f"{found.now:.3g}", ratio, same)

    other = revisions.unpack(revision)
    heading(f"{revision}, s", "This tree, s", "Ratio", "Same labels and centres")
    for row in rows:
        show(row.name, paired.compare(row, timer, other))
    if first_call:
        for layout in LAYOUTS:
            show(f"first compile, {layout}", paired.compare_compiling(layout, timer, other))


def avx2(results: Results, timer: Timer) -> None:
    """Both sides again, with AVX2 only. A peer's own kernels keep AVX-512 if none of these settings reaches them."""
    heading("Ours with AVX2, s", "Peer", "Its time, s", "Ratio")
    for row, (_, peer, *_) in results.items():
        ours = timer.time(row, **AVX2)
        its = timer.time(row, peer.name, **AVX2)
        if ours and its:
            line(row.name, f"{ours.seconds:.3g}", its.name, f"{its.seconds:.3g}", f"{its.seconds / ours.seconds:.1f}")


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


def rows_named(part: str) -> list[Row]:
    """A table's rows, or else the row of that name, or else those whose names hold it."""
    rows = [row for table in TABLES.values() for row in table]
    return TABLES.get(part) or [row for row in rows if part == row.name] or [row for row in rows if part in row.name]


def main() -> None:
    alone = {"threads": threads, "growth": growth, "compile": compiling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", default=["headline"], help=f"the tables are {', '.join(TABLES | alone)}")
    parser.add_argument("--list", action="store_true", help="only print the rows' names")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="a contender's repeats stop after this long")
    parser.add_argument("--peers", nargs="+", help="these in place of each row's own, named as in the tables")
    parser.add_argument("--passes", type=float, help="our budget in the rows that have default options")
    parser.add_argument("--against", metavar="REVISION", help="time this tree against that commit, and no peers")
    parser.add_argument("--avx2", action="store_true", help="also time the rows with both sides held to AVX2")
    parser.add_argument("--chart", help="draw objective against time to this image file")
    args = parser.parse_args()
    timer = Timer(args.threads, args.repeats, args.seconds)
    tables: dict[str, list[Row]] = {}  # single rows are printed as one
    for part in (part for part in args.only if part not in alone):
        rows = rows_named(part)
        if not rows:
            parser.error(f"{part!r} is neither a table nor part of a row's name")
        if args.peers:
            rows = [replace(row, peers=tuple(args.peers)) for row in rows]
        if args.passes:
            rows = [replace(row, passes=args.passes) if row.default else row for row in rows]
        title = part if part in TABLES else ""
        tables[title] = list(dict.fromkeys(tables.get(title, []) + rows))
    every = [row for rows in tables.values() for row in rows]
    if args.list:
        print(*(row.name for row in every), sep="\n")
        return
    if args.against:
        if args.peers or args.avx2 or args.chart or {"threads", "growth"} & set(args.only):
            parser.error("--against takes only tables of rows, and compile")
        against_revision(every, "compile" in args.only, timer, args.against)
        return
    results: Results = {}
    for rows in tables.values():
        found = against_peers(rows, timer)
        other_peers(found)
        results |= found
    if args.avx2:
        avx2(results, timer)
    for part in filter(alone.get, args.only):
        alone[part](timer)
    if args.chart:
        chart.draw(results, args.chart)


if __name__ == "__main__":
    main()
