"""What `cluster` returns."""

import os
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from kmbackend.display import html_of
from kmbackend.io import Model
from kmbackend.models import apply_model, make_model
from kmbackend.numerics.lazy import cached_property
from kmbackend.plots import map_figure, sweep_figure
from kmbackend.report import Findings, write_results
from kmbackend.report.cluster_map import cluster_map
from kmbackend.report.explanations import Cluster, Feature
from kmbackend.report.spreadsheets import per_row
from kmbackend.report.wording import contrast, count, excerpt, prevalence, printable, sentence
from kmbackend.results import SweepResult, scores_table

TEXT_LENGTH = 100  # of a typical row
MAX_PRINTED = 20  # clusters


@dataclass(frozen=True, eq=False, repr=False)
class ClusterResult:
    """The clustering that was chosen, and why. In a notebook it shows as tables and pictures."""

    labels: Any
    """Each row's cluster, or -1: a Series with the index of pandas data, a Polars Series for Polars, else an array."""
    findings: Findings
    notes: tuple[str, ...]
    """What was read, how it was prepared, and what else the user should know."""

    @property
    def k(self) -> int:
        """The number of clusters in `labels`: `best_k`, or else the likeliest."""
        return self.findings.run.k

    @property
    def best_k(self) -> int | None:
        """None if no k stands out."""
        return self.findings.best_k

    @property
    def levels(self) -> list[int]:
        """The values of k worth reading, from broad to fine. `best_k` is one of them."""
        return self.findings.levels

    @property
    def sweep(self) -> SweepResult:
        """The run of each k, for the metric that was chosen."""
        return self.findings.chosen

    @cached_property
    def model(self) -> Model:
        """For `apply_model` and `io.save_model`."""
        findings = self.findings
        return make_model(findings.run, findings.dataset, findings.prepared, findings.options)

    @cached_property
    def rows(self) -> Any:
        """A pandas DataFrame with each row's cluster, distance, runner-up, margin and any gaps."""
        import pandas

        dataset = self.findings.dataset
        ids = pandas.Index(list(dataset.ids), name="id") if dataset.has_ids else None
        index = self.labels.index if isinstance(self.labels, pandas.Series) else ids
        return pandas.DataFrame(per_row(self.findings.explanation.assignment, self.findings.run.metric), index)

    @cached_property
    def clusters(self) -> Any:
        """A pandas DataFrame with a row for each cluster: its name, its size, what sets it apart and typical rows."""
        import pandas

        return pandas.DataFrame(map(self._described, self.findings.explanation.clusters)).set_index("cluster")

    @cached_property
    def scores(self) -> Any:
        """A pandas DataFrame with the scores of each k and metric."""
        return scores_table(self.findings.rows())

    def plot(self) -> Any:
        """The scores against k, as a matplotlib Figure."""
        best = {(sweep.runs[0].metric, sweep.runs[0].normalize): sweep.best_k for sweep in self.findings.sweeps}
        return sweep_figure(self.findings.rows(), best)

    def plot_map(self) -> Any:
        """A sample of the rows on a plane, coloured by cluster, as a matplotlib Figure."""
        findings = self.findings
        labels = findings.explanation.assignment.labels
        flat = cluster_map(findings.prepared.rows, findings.run, labels, **findings.resources)
        names = [findings.title(cluster) for cluster in findings.explanation.clusters]
        return map_figure(flat.points, labels[flat.rows], names, equal=flat.method != "columns")

    def predict(self, data: Any) -> Any:
        """The clusters of new data, which is prepared as the first was. They come in the same form as `labels`."""
        return apply_model(self.model, data, prepared=False, **self.findings.resources).labels

    def save(self, folder: str | os.PathLike[str], *, parquet: bool = False) -> list[str]:
        """Write the files of `--out`, the page and the model among them. Return any notes about them."""
        return write_results(self.findings, folder, parquet=parquet)

    def __repr__(self) -> str:
        clusters = self.findings.explanation.clusters
        lines = [
            f"  {c.cluster}: {count(c.size, 'row')}  {self.findings.title(c)}".rstrip() for c in clusters[:MAX_PRINTED]
        ]
        more = [f"  ... and {len(clusters) - MAX_PRINTED:,} more"] if len(clusters) > MAX_PRINTED else []
        return "\n".join(map(printable, [self._headline(), *self.notes, *lines, *more]))

    def _repr_html_(self) -> str:
        notes = "<br>".join(escape(printable(note)) for note in self.notes)
        opening = f"<p><b>{escape(self._headline())}</b></p><p>{notes}</p>"
        return html_of(opening, self.clusters, self.plot_map(), self.plot(), self.scores.set_index("k"))

    def _headline(self) -> str:
        return f"{count(len(self.labels), 'row')} in {count(self.k, 'cluster')}. {sentence(self.findings.reason)}"

    def _described(self, cluster: Cluster) -> dict[str, Any]:
        findings = self.findings
        typical = (
            findings.row_text(m.row, TEXT_LENGTH) or findings.row_name(m.row) for m in findings.examples(cluster)
        )
        record = {
            "cluster": cluster.cluster,
            "name": findings.title(cluster),
            "size": cluster.size,
            "share": cluster.share,
            findings.measure: np.nan if cluster.tightness is None else cluster.tightness,
            "terms" if findings.has_terms else "columns": ", ".join(map(self._feature, cluster.features)),
            "typical": (" | " if findings.dataset.texts is not None else ", ").join(typical),
        }
        if findings.dataset.described:
            record["also"] = "; ".join(f"{excerpt(trait.name, 40)}: {prevalence(trait)}" for trait in cluster.traits)
        return record if findings.dataset.classes is None else record | {"class": cluster.main_class}

    def _feature(self, feature: Feature) -> str:
        name = self.findings.feature_name(feature)
        return name if self.findings.has_terms else "{} = {} (others {})".format(name, *contrast(feature))
