"""Findings as tables and paragraphs for the terminal."""

from kmbackend.cli.terminal import say, span, table, width
from kmbackend.evaluation import Contingency
from kmbackend.glossary import SCORES, variant_name
from kmbackend.report import Findings
from kmbackend.report.explanations import Cluster
from kmbackend.report.wording import contrast, count, excerpt, number, percent, prevalence, score, sentence
from kmbackend.results import SweepResult

MAX_CLUSTERS = 30
MAX_CLASSES = 40
MAX_COLUMNS = 3  # telling columns of a cluster; the report has more
# When the terminal is narrow:
FIRST_TO_GO = ("imbalance", "stability", "ari", "davies_bouldin", "calinski_harabasz", "nmi")


def show_findings(findings: Findings) -> None:
    """The clusters come first, so that the scores and the choice are what stays on the screen."""
    run = findings.run
    say(f"Clusters at k={run.k} ({variant_name(run.metric, run.normalize)})", bold=True)
    clusters = findings.explanation.clusters
    largest = sorted(clusters, key=lambda cluster: -cluster.size)[:MAX_CLUSTERS]
    for cluster in sorted(largest, key=lambda cluster: cluster.cluster):
        _show_cluster(findings, cluster)
    if left_out := len(clusters) - len(largest):
        say()
        say(f"... and {count(left_out, 'smaller cluster')}; --json lists them all")
    if findings.groups and findings.has_words:
        say()
        say("Broad groups of these clusters", bold=True)
        for group in findings.groups:
            say(
                f"{group.name}: {count(len(group.clusters), 'cluster')}, {percent(group.share)}",
                first=f"  {group.letter}  ",
            )
    if run.cells is not None:
        say()
        show_contingency(run.cells, run.k)
    for sweep in findings.sweeps:
        say()
        _show_scores(findings, sweep)
    if len(findings.sweeps) > 1:
        say()
        _show_comparison(findings)
    if findings.budget_note:
        say(sentence(findings.budget_note), dim=True)
    if findings.swept or len(findings.sweeps) > 1:
        say()
        _show_choice(findings)


def show_contingency(cells: Contingency, k: int | None = None) -> None:
    clusters = cells.clusters.tolist() if k is None else range(k)
    if max(len(cells.classes), len(clusters)) > MAX_CLASSES:
        say(f"The table of {len(cells.classes):,} classes by {len(clusters):,} clusters is too large to show here")
        return
    say("Rows of each class in each cluster", bold=True)
    counts = zip(clusters, cells.toarray(k).T.tolist(), strict=True)
    names = ["Class", *(excerpt(name, 24) for name in cells.classes.tolist())]
    table([names, *([excerpt(cluster, 12), *(f"{n:,}" for n in column)] for cluster, column in counts)])


def _show_cluster(findings: Findings, cluster: Cluster) -> None:
    say()
    if not cluster.size:
        say(f"Cluster {cluster.cluster}: empty", bold=True)
        return
    tightness = f"mean {findings.measure} {number(cluster.tightness, 3)}"
    say(f"Cluster {cluster.cluster}: {count(cluster.size, 'row')} ({percent(cluster.share)}), {tightness}", bold=True)

    def field(name: str, text: str, **style: str) -> None:
        if text:
            say(text, first=f"  {name:<11}", **style)

    if (name := findings.names[cluster.cluster]) != f"Cluster {cluster.cluster}":
        field("name", name)
    if findings.earlier_sizes is not None:
        field(
            "before", f"{percent(findings.earlier_sizes[cluster.cluster] / findings.earlier_sizes.sum())} of the rows"
        )
    if findings.has_terms:
        field("terms", ", ".join(map(findings.feature_name, cluster.features)), fg="cyan")
    elif findings.dataset.columns is not None or not findings.dataset.has_ids:  # else the ids say more than numbers do
        gaps = ((findings.feature_name(f), *contrast(f)) for f in cluster.features[:MAX_COLUMNS])
        field("columns", ", ".join(f"{name} = {mean} (others {rest})" for name, mean, rest in gaps))
    for place, trait in enumerate(cluster.traits[:MAX_COLUMNS]):
        field("" if place else "also", f"{excerpt(trait.name, 40)}: {prevalence(trait)}")
    if findings.dataset.texts is not None:
        for place, member in enumerate(findings.examples(cluster)):
            name = findings.row_name(member.row, 24)
            text = findings.row_text(member.row, max(20, int(min(width(), 160)) - 15 - len(name)))
            field("" if place else "typical", f"{name}: {text}")
    else:
        field("typical", ", ".join(findings.row_name(member.row) for member in cluster.members), fg="cyan")
    if cluster.main_class is not None:
        field("class", f"{excerpt(cluster.main_class, 40)} ({percent(1 - cluster.n_misplaced / cluster.size)})")
        if findings.dataset.has_ids and findings.dataset.kind == "vectors":  # words; other ids say little here
            field("misplaced", _misplaced(findings, cluster))


def _misplaced(findings: Findings, cluster: Cluster) -> str:
    by_class: dict[str, list[str]] = {}
    for member in cluster.misplaced:
        by_class.setdefault(member.label, []).append(findings.row_name(member.row))
    groups = [f"{', '.join(names)} ({excerpt(label, 24)})" for label, names in by_class.items()]
    more = cluster.n_misplaced - len(cluster.misplaced)
    return "; ".join([*groups, f"and {more:,} more"] if more else groups)


def _show_scores(findings: Findings, sweep: SweepResult) -> None:
    first = sweep.runs[0]
    rows = sweep.rows()
    size = f"{sweep.n_samples:,} x {sweep.n_features:,}"
    say(f"Scores: {variant_name(first.metric, first.normalize)}, {size}, on {sweep.device}", bold=True)
    best = [place for place, run in enumerate(sweep) if findings.swept and run.k == sweep.best_k]
    digits = len(str(sweep.ks[-1]))
    ks = ["k".rjust(digits)]
    for place, k in enumerate(sweep.ks):
        mark = "*" if place in best else ""
        ks.append(f"{k:>{digits}}{mark}")
    columns = {
        name: [SCORES[name].heading, *(score(name, row[name]) for row in rows)]
        for name in SCORES
        if any(row.get(name) is not None for row in rows)
    }
    for name in FIRST_TO_GO:
        if span([ks, *columns.values()]) > width() and name != sweep.choice.by:
            columns.pop(name, None)
    table([ks, *columns.values()], best)


def _show_comparison(findings: Findings) -> None:
    say("Settings compared, each at its own k", bold=True)
    runs = [findings.pick(sweep) for sweep in findings.sweeps]
    names = ["silhouette"] if runs[0].cells is None else ["precision", "recall", "f1", "purity", "nmi"]
    columns = [
        ["Setting", *(variant_name(run.metric, run.normalize) for run in runs)],
        ["k", *(str(run.k) for run in runs)],
        *([SCORES[name].heading, *(score(name, run.scores[name]) for run in runs)] for name in names),
    ]
    table(columns, [runs.index(findings.run)])


def _show_choice(findings: Findings) -> None:
    if findings.swept:
        say("No clear k" if findings.best_k is None else f"Best k: {findings.best_k}", bold=True)
    say(findings.reason.removeprefix("no clear k: "), first="  why        ")
    if len(findings.levels) > 1:
        say("k={} is the broad level, and k={} the fine one".format(*findings.levels), first="  levels     ")
    if others := findings.chosen.choice.candidates:
        say(", ".join(f"k={k}" for k in others), first="  also try   ")
    if findings.swept:
        favourites = findings.favourites(findings.chosen).items()
        if alone := ", ".join(f"{SCORES[name].heading} {k}" for name, k in favourites if k):
            say(alone, first="  by score   ")
