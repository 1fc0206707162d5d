"""What `cluster` returns."""

import os
from dataclasses import dataclass, replace
from html import escape
from typing import Any

from kmbackend.display import html_of
from kmbackend.io import Model
from kmbackend.io.names import as_names
from kmbackend.models import apply_model
from kmbackend.numerics.lazy import cached_property
from kmbackend.plots import map_figure
from kmbackend.report import Findings, write_results
from kmbackend.report.cluster_map import cluster_map
from kmbackend.report.cluster_table import cluster_columns
from kmbackend.report.spreadsheets import per_row
from kmbackend.report.wording import count, printable, sentence
from kmbackend.results import SweepResult, scores_table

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

    @property
    def model(self) -> Model:
        """For `apply_model`, `io.save_model` and the `init` of a later `cluster`."""
        return self.findings.model

    @property
    def names(self) -> tuple[str, ...]:
        """Each cluster's name."""
        return self.findings.names

    @cached_property
    def rows(self) -> Any:
        """A pandas DataFrame with each row's cluster, distance, runner-up, margin, name, outlier mark and any gaps."""
        import pandas

        dataset = self.findings.dataset
        ids = pandas.Index(list(dataset.ids), name="id") if dataset.has_ids else None
        index = self.labels.index if isinstance(self.labels, pandas.Series) else ids
        return pandas.DataFrame(per_row(self.findings.prediction), index)

    @cached_property
    def clusters(self) -> Any:
        """A pandas DataFrame with a row for each cluster: its name, its size, what sets it apart and typical rows."""
        import pandas

        return pandas.DataFrame(cluster_columns(self.findings)).set_index("cluster")

    @cached_property
    def scores(self) -> Any:
        """A pandas DataFrame with the scores of each k and metric."""
        return scores_table(self.findings.rows())

    def plot(self) -> Any:
        """The scores against k, as a matplotlib Figure."""
        return self.findings.plot()

    def plot_map(self) -> Any:
        """A sample of the rows on a plane, coloured by cluster or by broad group, as a matplotlib Figure."""
        findings = self.findings
        labels = findings.explanation.assignment.labels
        groups = findings.owners if findings.groups else None
        flat = cluster_map(findings.prepared.rows, findings.run, labels, groups, **findings.resources)
        marks = [(group.letter, group.name) for group in findings.groups] or list(enumerate(findings.names))
        return map_figure(flat.points, findings.owners[labels[flat.rows]], marks, flat.equal)

    def predict(self, data: Any) -> Any:
        """The clusters of new data, which is prepared as the first was. They come in the same form as `labels`."""
        return apply_model(self.model, data, prepared=False, **self.findings.resources).labels

    def rename(self, names: Any) -> "ClusterResult":
        """The same result with other names: a dict, a list, an edited `clusters`, or an edited clusters.csv."""
        given = as_names(names)
        given.check_sizes(self.findings.sizes.tolist())
        return replace(self, findings=self.findings.renamed(given))

    def save(self, folder: str | os.PathLike[str], *, parquet: bool = False) -> list[str]:
        """Write the files of `--out`, the page and the model among them. Return any notes about them."""
        return write_results(self.findings, folder, parquet=parquet)

    def __repr__(self) -> str:
        clusters = self.findings.explanation.clusters
        lines = [f"  {c.cluster}: {count(c.size, 'row')}  {self.names[c.cluster]}" for c in clusters[:MAX_PRINTED]]
        more = [f"  ... and {len(clusters) - MAX_PRINTED:,} more"] if len(clusters) > MAX_PRINTED else []
        return "\n".join(map(printable, [self._headline(), *self.notes, *lines, *more]))

    def _repr_html_(self) -> str:
        notes = "<br>".join(escape(printable(note)) for note in self.notes)
        opening = f"<p><b>{escape(self._headline())}</b></p><p>{notes}</p>"
        return html_of(opening, self.clusters, self.plot_map(), self.plot(), self.scores.set_index("k"))

    def _headline(self) -> str:
        return f"{count(len(self.labels), 'row')} in {count(self.k, 'cluster')}. {sentence(self.findings.reason)}"
