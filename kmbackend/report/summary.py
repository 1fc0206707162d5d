"""The findings in plain words, for a reader who knows nothing of k-means."""

from collections.abc import Iterator

from kmbackend.evaluation import EXTERNAL_SCORES
from kmbackend.models import shifted
from kmbackend.report.findings import Findings
from kmbackend.report.wording import count, excerpt, percent, quote

NAMED = 3  # clusters in one sentence
NAMED_COLUMNS = 12
FIRM = 0.9
"""A lower stability is not told: it compares rough restarts, which often differ even if the result is clear."""


def noun_of(findings: Findings) -> str:
    dataset = findings.dataset
    return "document" if dataset.texts is not None or dataset.kind == "counts" else "row"


def headline(findings: Findings) -> str:
    rows = count(len(findings.dataset), noun_of(findings))
    clusters = count(int((findings.sizes > 0).sum()), "cluster")
    if findings.best_k is None:
        return (
            f"No clear number of clusters shows in these {rows}. This page splits them into {clusters} as an example."
        )
    grouped = f", under {count(len(findings.groups), 'broad group')}" if findings.groups else ""
    return f"{rows}, sorted into {clusters}{grouped}."


def key_points(findings: Findings) -> list[str]:
    return [*_sizes(findings), *_changes(findings), *_confidence(findings), *_method(findings)]


def _sizes(findings: Findings) -> Iterator[str]:
    noun = noun_of(findings)
    filled = [cluster for cluster in findings.explanation.clusters if cluster.size]
    filled.sort(key=lambda cluster: -cluster.size)
    if len(findings.groups) > 1:
        top = [f"{quote(group.name)} ({percent(group.share)})" for group in findings.groups[:NAMED]]
        yield f"The largest groups are {_and(top)}."
    if len(filled) > 1:
        top = [f"{quote(findings.names[c.cluster])} ({percent(c.share)})" for c in filled[:NAMED]]
        yield f"{'The largest clusters' if filled[NAMED:] else 'They'} are {_and(top)}."
    if left := len(findings.dataset) - int(findings.sizes.sum()):
        yield f"{count(left, noun)} had nothing to go by, and got no cluster."


def _changes(findings: Findings) -> Iterator[str]:
    if findings.earlier_sizes is None:
        return
    now = findings.sizes / findings.sizes.sum()
    before = findings.earlier_sizes / findings.earlier_sizes.sum()
    moved = shifted(findings.sizes, findings.earlier_sizes).nonzero()[0].tolist()
    moved.sort(key=lambda c: -abs(now[c] - before[c]))
    told = [f"{quote(findings.names[c])} went from {before[c]:.1%} to {now[c]:.1%}" for c in moved[:NAMED]]
    yield f"Since the earlier run, {_and(told) or 'no cluster has grown or shrunk by more than chance explains'}."
    if findings.remarks:
        yield f"Some clusters now hold other {noun_of(findings)}s than they did; the notes at the end list them."


def _confidence(findings: Findings) -> Iterator[str]:
    run = findings.run
    noun = noun_of(findings)
    if findings.swept and findings.best_k is not None:
        ks = findings.chosen.ks
        by_classes = findings.chosen.choice.by in EXTERNAL_SCORES
        merit = "matches the known classes best" if by_classes else "suits the data best"
        others = [f"a {'broader' if k < run.k else 'finer'} split into {k:,}" for k in findings.levels if k != run.k]
        also = f" There is also {_and(others)}." if others else ""
        yield f"Splits into {ks[0]:,} to {ks[-1]:,} clusters were tried, and {run.k:,} {merit}.{also}"
    elif not findings.swept and findings.earlier_sizes is None:
        yield "The number of clusters was set beforehand."
    if run.k > 1 and (run.scores.get("stability") or 0) >= FIRM:
        yield "The clusters are firm: fresh attempts found nearly the same ones."
    if "purity" in run.scores:
        yield f"{percent(run.scores['purity'])} of the {noun}s have the known class that is commonest in their cluster."


def _method(findings: Findings) -> Iterator[str]:
    dataset = findings.dataset
    preprocessing = findings.prepared.preprocessing
    if preprocessing.embedded:
        yield "Documents were compared by their meaning."
    elif dataset.kind in ("text", "counts"):
        yield "Documents were compared by the words that they use."
    elif dataset.kind == "table":
        columns = [excerpt(name, 40) for name in (dataset.columns or ())[: NAMED_COLUMNS + 1]]
        compared = _and(columns) if 0 < len(columns) <= NAMED_COLUMNS else count(findings.n_input_features, "column")
        units = "scaled, so that their units do not decide the clusters" if preprocessing.scaled else "not scaled"
        yield f"Rows were compared by {compared}. The columns were {units}."
    gaps = findings.prepared.gaps
    if gaps is not None and (partial := findings.prepared.n_rows_with_gaps - int(gaps.empty.sum())):
        yield f"{count(partial, 'row')} had gaps, and got the cluster that the other cells point to."


def _and(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
