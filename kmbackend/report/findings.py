"""One or more sweeps of a data set, the clustering chosen from them, and its explanation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from kmbackend.evaluation import EXTERNAL_SCORES, INTERNAL_SCORES, Contingency
from kmbackend.io import Dataset, Prepared
from kmbackend.numerics.metrics import METRICS
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.plots import variant_name
from kmbackend.report.explanations import Cluster, Explanation, Feature, Member, explain
from kmbackend.report.wording import excerpt
from kmbackend.results import Run, SweepResult

MAX_JSON_CELLS = 1_000_000
COSINE_NOTE = "cosine ignores a row's length, so its results with and without unit rows are the same by construction"


@dataclass(frozen=True, eq=False)
class Findings:
    dataset: Dataset
    prepared: Prepared
    sweeps: Sequence[SweepResult]
    chosen: SweepResult
    run: Run  # the clustering that is explained and saved
    explanation: Explanation
    options: Mapping[str, Any]
    resources: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        prepared: Prepared,
        sweeps: SweepResult | Sequence[SweepResult],
        options: Mapping[str, Any] | None = None,
        *,
        rows: Any = None,
        n_features: int = 10,
        n_members: int = 5,
        **resources: Any,
    ) -> "Findings":
        """Choose a clustering from sweeps of `prepared.rows` over the same values of k, and explain it.

        The sweep that matches the classes best is chosen. Other scores do not compare across metrics: then it is the
        first. `options` is a record for the page and the model. `rows` is `prepared.rows` on a GPU or a cluster, if
        it is there already. `resources` are `device`, `n_threads` and `memory`.
        """
        sweeps = [sweeps] if isinstance(sweeps, SweepResult) else sweeps
        by = sweeps[0].choice.by
        chosen = max(sweeps, key=lambda sweep: cls.pick(sweep).scores[by]) if by in EXTERNAL_SCORES else sweeps[0]
        run = cls.pick(chosen)
        rows = prepared.rows if rows is None else rows
        # Dense columns are described in the user's own units, even after scaling.
        features = prepared.unprojected if is_sparse(prepared.unprojected) else dataset.rows
        names = prepared.names
        if names is None and dataset.reading.format == "numbers":  # as a table without a header names them
            names = [f"column {i + 1}" for i in range(features.shape[1])]
        if prepared.preprocessing.embedded or dataset.captions is not None:  # the words will explain them
            features = names = None
        explanation = explain(
            rows,
            run,
            dataset.classes,
            fitted=True,
            ids=dataset.ids,
            features=rows if features is prepared.rows else features,
            names=names,
            texts=dataset.texts,
            text=prepared.text,
            attributes=dataset.described,
            gaps=prepared.gaps,
            n_features=n_features,
            n_members=n_members,
            **resources,
        )
        return cls(dataset, prepared, sweeps, chosen, run, explanation, options or {}, resources)

    @staticmethod
    def pick(sweep: SweepResult) -> Run:
        """The run of the best k or, if there is no clear k, of the likeliest."""
        likeliest = (sweep.best_k, *sweep.choice.candidates, sweep.choose("silhouette").best_k, sweep.ks[0])
        return sweep[next(filter(None, likeliest))]

    @property
    def name(self) -> str:
        """The input, without the folders that it was in."""
        return excerpt(PurePath(self.dataset.name).name or self.dataset.name, 80)

    @property
    def swept(self) -> bool:
        """Whether there was a k to choose."""
        return len(self.chosen) > 1

    @property
    def best_k(self) -> int | None:
        return self.chosen.best_k if self.swept else self.run.k

    @property
    def levels(self) -> list[int]:
        return self.chosen.levels if self.swept else [self.run.k]

    @property
    def measure(self) -> str:
        return "similarity" if METRICS[self.run.metric].similarity else "distance"

    @property
    def reason(self) -> str:
        """Why this clustering, in a line."""
        reason = self.chosen.choice.reason if self.swept else f"k={self.run.k} was asked for"
        if self.best_k is None:
            reason += f"; k={self.run.k} is shown as an example"
        if len(self.sweeps) > 1:
            by = self.chosen.choice.by
            name = variant_name(self.run.metric, self.run.normalize)
            if by in EXTERNAL_SCORES:
                return f"{reason}; of the settings compared, none has a higher {by} than {name}"
            return f"{reason}; {name} is shown because it came first, as these scores do not rank metrics"
        return reason

    @property
    def has_terms(self) -> bool:
        """Whether features are terms, which a row has or lacks, and not columns, which are high or low."""
        wordy = self.dataset.kind == "counts" or self.dataset.columns is not None
        return self.dataset.texts is not None or (wordy and is_sparse(self.prepared.unprojected))

    @property
    def n_input_features(self) -> int:
        return int((self.prepared.unprojected if self.dataset.kind == "text" else self.dataset.rows).shape[1])

    @property
    def notes(self) -> list[str]:
        notes = [note for sweep in self.sweeps for note in sweep.notes]
        metrics = [sweep.runs[0].metric for sweep in self.sweeps]
        if any(METRICS[metric].unit and metrics.count(metric) > 1 for metric in metrics):
            notes.append(COSINE_NOTE)
        if self.swept and self.best_k == self.chosen.ks[-1] < len(self.dataset):
            notes.append(f"k={self.best_k} is the largest that was tried, so a larger k may be better still")
        return list(dict.fromkeys(notes))

    def rows(self) -> list[dict[str, Any]]:
        """The settings and scores of each metric, normalisation and k."""
        return [row for sweep in self.sweeps for row in sweep.rows()]

    def favourites(self, sweep: SweepResult) -> dict[str, int | None]:
        """The k that each single score would choose."""
        names = ("f1", "nmi", "ari", *INTERNAL_SCORES, "stability")
        return {name: sweep.choose(name).best_k for name in names if name in sweep.runs[0].scores}

    def row_name(self, row: int, length: int = 40) -> str:
        return excerpt(self.dataset.ids[row], length) if self.dataset.has_ids else f"row {row}"

    def row_text(self, row: int, length: int) -> str:
        """The start of a document; nothing for a row of numbers."""
        texts = self.dataset.texts
        return "" if texts is None else excerpt(texts[row], length)

    def examples(self, cluster: Cluster) -> list[Member]:
        """A cluster's typical members, less those that repeat another's text."""
        distinct: dict[Any, Member] = {}
        for member in cluster.members:
            distinct.setdefault(self.row_text(member.row, 200) or member.row, member)
        return list(distinct.values())

    def feature_name(self, feature: Feature) -> str:
        if feature.name.isdigit() and self.dataset.columns is None and self.dataset.texts is None:
            if not is_sparse(self.prepared.unprojected):  # sparse columns go by the file's own ids
                return f"column {feature.column + 1}"
            return f"{'term' if self.dataset.kind == 'counts' else 'column'} {feature.name}"
        return excerpt(feature.name, 40)

    def title(self, cluster: Cluster) -> str:
        """A few words to know a cluster by, where the input has any."""
        named = self.dataset.texts is not None or self.dataset.columns is not None
        if named and self.has_terms:
            return ", ".join(map(self.feature_name, cluster.features[:3]))
        if named:
            top = cluster.features[:2]
            return ", ".join(f"{'high' if f.mean > f.elsewhere else 'low'} {self.feature_name(f)}" for f in top)
        ids = [member.id for member in cluster.members[:3]]
        return ", ".join(excerpt(name, 20) for name in ids if not any(map(str.isdigit, name)))

    def summary(self) -> dict[str, Any]:
        """Everything but the rows' labels, as plain Python values."""
        run = self.run
        return {
            "device": run.device,
            "n_samples": len(self.dataset),
            "n_features": self.n_input_features,
            "best_k": self.best_k,
            "levels": self.levels,
            "reason": self.reason,
            "candidates": list(self.chosen.choice.candidates),
            "chosen": {"k": run.k, "metric": run.metric, "normalize": run.normalize},
            "runs": self.rows(),
            "sweeps": [self._outline(sweep) for sweep in self.sweeps] if self.swept else [],
            "clusters": [_record(cluster) for cluster in self.explanation.clusters],
            "n_unclustered": len(self.dataset) - sum(cluster.size for cluster in self.explanation.clusters),
            "n_rows_with_gaps": self.prepared.n_rows_with_gaps,
            "scaled": self.prepared.preprocessing.scaled,
            "left_out": list(self.dataset.left_out),
            "contingency": None if run.cells is None else contingency_record(run.cells, run.k),
            "options": dict(self.options),
            "notes": [*self.prepared.notes, *self.notes],
        }

    def _outline(self, sweep: SweepResult) -> dict[str, Any]:
        return {
            "metric": sweep.runs[0].metric,
            "normalize": sweep.runs[0].normalize,
            "best_k": sweep.best_k,
            "levels": sweep.levels,
            "reason": sweep.choice.reason,
            "candidates": list(sweep.choice.candidates),
            "best_k_by": self.favourites(sweep),
        }


def _record(cluster: Cluster) -> dict[str, Any]:
    """As `dataclasses.asdict` gives it, without the deep copies, which take long for many clusters."""
    return {
        name: tuple(dict(vars(item)) for item in value) if isinstance(value, tuple) else value
        for name, value in vars(cluster).items()
    }


def contingency_record(cells: Contingency, k: int | None = None) -> dict[str, Any] | None:
    """The table with the names of its rows and columns; None if it is too large to print."""
    clusters = cells.clusters.tolist() if k is None else list(range(k))
    if len(cells.classes) * len(clusters) > MAX_JSON_CELLS:
        return None
    return {"classes": cells.classes.tolist(), "clusters": clusters, "counts": cells.toarray(k).tolist()}
