"""One or more sweeps of a data set, the clustering chosen from them, and its explanation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np

from kmbackend.evaluation import EXTERNAL_SCORES, INTERNAL_SCORES, Contingency
from kmbackend.evaluation.outliers import distance_limits
from kmbackend.features.markup import plain_text
from kmbackend.glossary import variant_name
from kmbackend.io import Dataset, Model, Prepared
from kmbackend.io.names import Names
from kmbackend.models import Prediction, make_model
from kmbackend.numerics.lazy import cached_property
from kmbackend.numerics.metrics import METRICS
from kmbackend.numerics.sparsity import is_sparse
from kmbackend.plots import sweep_figure
from kmbackend.report import grouping, naming
from kmbackend.report.explanations import Cluster, Explanation, Feature, Member, Trait, explain
from kmbackend.report.phrases import sample_words
from kmbackend.report.wording import excerpt, printable
from kmbackend.results import Run, SweepResult

MAX_JSON_CELLS = 1_000_000
SPREAD_VALUES = 1 << 21  # from which the columns' deviations are estimated
LEAST_EXCESS = 0.1  # of a trait's share in a cluster over its share of all rows
LEAST_EFFECT = 0.3  # Cohen's h between the two
BUDGET_NOTE = "the search ended at its budget, as is normal for large inputs; --passes sets a larger one"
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
    described: Sequence[Cluster] = field(repr=False)  # as in `explanation`, but with all that names are drawn from
    given_names: Mapping[int, str] = field(default_factory=dict)
    earlier_sizes: np.ndarray | None = None  # in the model that was refitted
    remarks: tuple[str, ...] = ()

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
        """Choose a clustering from sweeps of `prepared.rows`, and explain it.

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
            n_features=max(n_features, naming.FEATURES),
            n_members=max(n_members, naming.MEMBERS),
            **resources,
        )
        shown = replace(explanation, clusters=tuple(_cut(c, n_features, n_members) for c in explanation.clusters))
        return cls(dataset, prepared, sweeps, chosen, run, shown, options or {}, resources, explanation.clusters)

    def renamed(self, names: Names) -> "Findings":
        """The findings with these names, where there are any, in place of the present ones."""
        origin = "given in memory" if names.origin == Names.origin else PurePath(names.origin).name
        options = {**self.options, "names": origin}
        return replace(self, given_names=dict(enumerate(map(printable, names.over(self.names)))), options=options)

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
        ks = self.chosen.ks
        choice = self.chosen.choice
        edge = choice.k if choice.at_edge else None
        if ks[-1] in (edge, choice.other_level):
            notes.append(f"k={ks[-1]} is the largest that was tried, so a larger k may be better still")
        if edge == ks[0]:
            notes.append(f"k={ks[0]} is the smallest that was tried, so a smaller k may be better still")
        return list(dict.fromkeys([*notes, *self.remarks]))

    @property
    def budget_note(self) -> str | None:
        """No warning, so it is not among the notes."""
        return BUDGET_NOTE if any(run.stop == "passes" for sweep in self.sweeps for run in sweep) else None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each cluster's name."""
        if len(self.given_names) == self.run.k:
            return tuple(self.given_names[cluster] for cluster in range(self.run.k))
        return tuple(naming.distinct_names(self.described, self._name_options(self._samples), self.given_names))

    @cached_property
    def groups(self) -> tuple[grouping.Group, ...]:
        """The broad groups that many clusters are gathered under, largest first."""
        broad = [self.chosen[k] for k in self.levels if k < self.run.k]
        labels = self.explanation.assignment.labels
        parts = grouping.gather(self.run, self.described, labels, broad, self.resources.get("n_threads"))
        if not parts:
            return ()
        total = int(self.sizes.sum())
        wholes = [grouping.merged(at, members, total, self._deviations) for at, members in enumerate(parts)]
        shown = [[self.explanation[cluster.cluster] for cluster in members] for members in parts]
        samples = self._samples and [
            [words for c in members for words in self._samples[c.cluster]] for members in parts
        ]
        return grouping.lettered(wholes, naming.distinct_names(wholes, self._name_options(samples), {}), shown)

    @cached_property
    def owners(self) -> np.ndarray:
        """For each cluster, what a map colours it by: its place in `groups` or, without them, its own number."""
        owners = np.arange(self.run.k)
        for place, group in enumerate(self.groups):
            owners[[cluster.cluster for cluster in group.clusters]] = place
        return owners

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([cluster.size for cluster in self.described], np.int64)

    @cached_property
    def model(self) -> Model:
        found = self.explanation.assignment
        means = np.array([cluster.tightness or 0.0 for cluster in self.described])
        limits = distance_limits(found.labels, found.distance, found.margin, self.sizes, means, self.run.metric)
        model = make_model(self.run, self.dataset, self.prepared, self.options)
        return replace(model, names=self.names, sizes=self.sizes, limits=limits)

    @cached_property
    def prediction(self) -> Prediction:
        """What the model says of its own rows."""
        return Prediction.of(self.explanation.assignment, self.model)

    def rows(self) -> list[dict[str, Any]]:
        """The settings and scores of each metric, normalisation and k."""
        return [row for sweep in self.sweeps for row in sweep.rows()]

    def plot(self, title: str | None = None) -> Any:
        """The scores against k, as a matplotlib Figure."""
        best = {(sweep.runs[0].metric, sweep.runs[0].normalize): sweep.best_k for sweep in self.sweeps}
        return sweep_figure(self.rows(), best, title)

    def favourites(self, sweep: SweepResult) -> dict[str, int | None]:
        """The k that each single score would choose."""
        names = ("f1", "nmi", "ari", *INTERNAL_SCORES, "stability")
        return {name: sweep.choose(name).best_k for name in names if name in sweep.runs[0].scores}

    def row_name(self, row: int, length: int = 40) -> str:
        return excerpt(self.dataset.ids[row], length) if self.dataset.has_ids else f"row {row}"

    def row_text(self, row: int, length: int) -> str:
        """A document or, if it is longer, its start without any HTML; nothing for a row of numbers."""
        text = "" if self.dataset.texts is None else self.dataset.texts[row]
        return excerpt(text if len(text) <= length else plain_text(text).strip() or text, length)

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

    @property
    def has_column_names(self) -> bool:
        """Whether columns say more than ids do. Those of a wide matrix without names say nothing."""
        return self.dataset.columns is not None or (not self.dataset.has_ids and self.n_input_features <= 20)

    @property
    def has_words(self) -> bool:
        """Whether there are terms or columns to name clusters by."""
        return self.has_terms or self.has_column_names

    @cached_property
    def _deviations(self) -> np.ndarray | None:
        """Those of dense columns that describe the clusters, from evenly spread rows."""
        if self.has_terms or is_sparse(self.prepared.unprojected) or not self.has_column_names:
            return None
        n, width = self.dataset.rows.shape
        rows = np.unique(np.linspace(0, n - 1, min(n, max(SPREAD_VALUES // width, 2), 20_000)).astype(int))
        with np.errstate(all="ignore"):
            return np.asarray(np.ma.masked_invalid(self.dataset.rows[rows]).std(axis=0, dtype=float).filled(0))

    @cached_property
    def _samples(self) -> list[list[list[str]]]:
        texts = self.dataset.texts
        return [] if texts is None else sample_words(texts, self.explanation.assignment.labels, self.run.k)

    def _name_options(self, samples: list[list[list[str]]]) -> naming.Options:
        spell = cache(lambda name, column: self.feature_name(Feature(name, column, 0, 0)))
        if self._deviations is not None:
            return naming.by_columns(lambda f: spell(f.name, f.column), self._deviations)
        return naming.by_terms(lambda f: spell(f.name, f.column), samples) if self.has_terms else naming.by_ids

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
            "stop": run.stop,
            "runs": self.rows(),
            "sweeps": [self._outline(sweep) for sweep in self.sweeps] if self.swept else [],
            "clusters": [_record(cluster, self.names[cluster.cluster]) for cluster in self.explanation.clusters],
            "groups": [vars(group) | {"clusters": [c.cluster for c in group.clusters]} for group in self.groups],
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


def _cut(cluster: Cluster, n_features: int, n_members: int) -> Cluster:
    """The cluster as it is shown: with no more than was asked for, and no trait that says little."""
    if len(cluster.features) <= n_features and len(cluster.members) <= n_members and not cluster.traits:
        return cluster
    traits = tuple(trait for trait in cluster.traits if _is_telling(trait, cluster))[:n_features]
    return replace(cluster, features=cluster.features[:n_features], members=cluster.members[:n_members], traits=traits)


def _is_telling(trait: Trait, cluster: Cluster) -> bool:
    """Whether it is clearly commoner here than overall, and by more than chance makes it in a cluster of this size."""
    excess = trait.share - trait.overall
    chance = (trait.overall * (1 - trait.overall) * max(1 - cluster.share, 0) / cluster.size) ** 0.5
    effect = 2 * (np.arcsin(trait.share**0.5) - np.arcsin(trait.overall**0.5))
    return bool(excess >= max(LEAST_EXCESS, 3 * chance) and effect >= LEAST_EFFECT)


def _record(cluster: Cluster, title: str) -> dict[str, Any]:
    """As `dataclasses.asdict` gives it, without the deep copies, which take long for many clusters."""
    return {"cluster": cluster.cluster, "name": title} | {
        name: tuple(dict(vars(item)) for item in value) if isinstance(value, tuple) else value
        for name, value in vars(cluster).items()
    }


def contingency_record(cells: Contingency, k: int | None = None) -> dict[str, Any] | None:
    """The table with the names of its rows and columns; None if it is too large to print."""
    clusters = cells.clusters.tolist() if k is None else list(range(k))
    if len(cells.classes) * len(clusters) > MAX_JSON_CELLS:
        return None
    return {"classes": cells.classes.tolist(), "clusters": clusters, "counts": cells.toarray(k).tolist()}
