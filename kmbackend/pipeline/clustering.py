"""Read, prepare, cluster, explain, write."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from kmbackend import io
from kmbackend.errors import InputError
from kmbackend.evaluation import EXTERNAL_SCORES
from kmbackend.evaluation.choice import CHOOSABLE
from kmbackend.features.embedding.step import Embed
from kmbackend.glossary import variant_name
from kmbackend.io.in_memory import BESIDE, as_dataset
from kmbackend.io.names import Names, as_names
from kmbackend.models import as_model, model_file
from kmbackend.numerics.metrics import METRICS
from kmbackend.options import INITS, RESTARTS, Options, check_number_of_ks
from kmbackend.pipeline import refitting
from kmbackend.pipeline.flags import TEXT_OPTIONS, Clustering, Output, Preparing, Reading, Running, changed, spelled
from kmbackend.pipeline.observer import Observer
from kmbackend.pipeline.opening import about, open_resources
from kmbackend.report import Findings, settle, write_results
from kmbackend.report.edits import unused_names_note
from kmbackend.report.folder import PARQUET, RESULTS, check_targets
from kmbackend.results import SweepResult
from kmbackend.sweeping import sweep

NORMALIZATIONS = {"no": [False], "yes": [True], "both": [False, True]}


@dataclass(frozen=True)
class Request:
    files: list[Path]
    ks: list[range] | None
    choose_by: str | None
    clustering: Clustering
    output: Output
    reading: Reading
    preparing: Preparing
    running: Running
    model: io.Model | None = None  # the one that is refitted, once it is loaded

    @property
    def rule(self) -> str | None:
        return self.choose_by and self.choose_by.lower().replace("-", "_")

    @property
    def restarts(self) -> int | None:
        """None leaves them to the library, whose one restart of a large k has no stability to choose by."""
        given = self.clustering.restarts
        return RESTARTS if given is None and self.rule == "stability" else given

    @property
    def starts(self) -> Any:
        """The starting rows, as a path or in memory. None if they are to be drawn."""
        init = self.clustering.init
        if isinstance(init, str):
            return None if init in INITS else Path(init)
        return init

    @property
    def refits(self) -> bool:
        return refitting.is_model(self.starts)

    @property
    def embeds(self) -> bool:
        return self.model.preprocessing.embedded if self.model else self.preparing.embeds

    @property
    def targets(self) -> list[Path]:
        out = self.output.out
        names = (*RESULTS, PARQUET) if self.output.parquet else RESULTS
        return [out / name for name in names] if out else []

    def metrics(self, dataset: io.Dataset) -> list[str]:
        return list(dict.fromkeys(self.clustering.metric or [dataset.default_metric]))

    def settings(self, metric: str, normalize: bool) -> dict[str, Any]:
        """The library's options for one sweep, bar the starting centers."""
        given = self.clustering
        # In a comparison, --center median is meant for the metric that has one.
        mixed = metric != "manhattan" and "manhattan" in (given.metric or ())
        return self.running.resources | {
            "metric": metric,
            "normalize": normalize,
            "center": "auto" if mixed else given.center,
            "n_init": self.restarts,
            "passes": "auto" if given.passes is None else given.passes,
            "max_iter": given.max_iter,
            "tol": given.tol,
            "refine": "auto" if given.refine is None else given.refine,
            "select": given.select,
            "random_state": given.seed,
            "sample": given.sample,
        }


@dataclass(frozen=True, eq=False)
class Outcome:
    findings: Findings
    notes: list[str]  # what the user should know about the clustering and the files
    seconds: dict[str, float]  # of each step


def run_pipeline(request: Request, read: Callable[[io.Reading | None], io.Dataset], observer: Observer) -> Outcome:
    """`read` is called once the options and the device are known to be usable, with a refitted model's reading."""
    _check_options(request)
    names = as_names(request.output.names, request.reading.encoding)
    if request.refits:
        request = _with_model(request, names, observer)
    output = request.output
    seconds = dict[str, float]()
    with open_resources(request.running) as spread:
        with _timed(seconds, "reading"):
            dataset = read(request.model.reading if request.model else None)
            ks = _checked_ks(request, dataset)
        with _timed(seconds, "embedding" if request.embeds else "reading"):
            prepared = _prepare(request, dataset, observer)
        with _timed(seconds, "clustering"):
            rows = spread(prepared.rows)
            sweeps = _sweeps(request, dataset, prepared, rows, ks, observer)
        with _timed(seconds, "explaining"), observer.progress("Explaining"):
            findings = Findings.of(
                dataset,
                prepared,
                sweeps,
                _record(request, dataset, prepared, sweeps),
                rows=rows,
                n_features=output.top_terms,
                n_members=output.examples,
                **request.running.resources,
            )
            if request.model:
                findings = refitting.inherited(findings, request.model, rows)
            else:
                names.check_sizes(findings.sizes.tolist())
            if names.by_cluster:
                findings = findings.renamed(names)
    notes = findings.notes
    if output.out:
        with _timed(seconds, "writing"), observer.progress("Writing"):
            notes += write_results(findings, output.out, parquet=output.parquet)
    return Outcome(findings, notes, seconds)


@contextmanager
def _timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[step] = seconds.get(step, 0) + time.perf_counter() - start


def _check_options(request: Request) -> None:
    """Whatever can be refused before a large file is read."""
    check_number_of_ks(sum(map(len, request.ks or ())))
    for metric in request.clustering.metric or ["euclidean"]:
        Options(**request.settings(metric, False))
    if request.rule not in (None, "auto", *CHOOSABLE):
        raise InputError(f"--choose-by must be one of auto, {', '.join(CHOOSABLE)}, not {request.choose_by!r}")
    if isinstance(request.starts, Path) and not os.path.exists(request.starts):
        raise InputError(f"--init must be {', '.join(INITS)} or a file, and there is no file {request.starts}")
    if request.output.parquet and not request.output.out:
        raise InputError("--parquet needs --out")
    if request.targets:
        starts = model_file(request.starts) if request.refits and isinstance(request.starts, Path) else request.starts
        inputs = [*request.files, *vars(request.reading).values(), starts, request.preparing.stop_words]
        check_targets(request.targets, [path for path in inputs if isinstance(path, Path)])


def _with_model(request: Request, names: Names, observer: Observer) -> Request:
    """The request with the model of `--init`, its k and its geometry."""
    model = as_model(request.starts)
    k = len(model.centers)
    names.over([""] * k)
    if request.output.names is None and isinstance(request.starts, Path):
        for line in unused_names_note(request.starts, model):
            observer.note(f"Note: {line}")
    clustering = refitting.settings_of(model, request.clustering, request.preparing, request.ks)
    return replace(request, ks=[range(k, k + 1)], clustering=clustering, model=model)


def _checked_ks(request: Request, dataset: io.Dataset) -> list[int] | None:
    """The values of k, or None for the default range, once the data is known to suit the request."""
    if dataset.classes is None and (request.clustering.select == "f1" or request.rule in EXTERNAL_SCORES):
        option = "--select f1" if request.clustering.select == "f1" else f"--choose-by {request.choose_by}"
        raise InputError(f"{option} needs classes, and {dataset.name} has none; give --labels or --label-column")
    if request.ks is None:
        return None
    if (most := max(ks[-1] for ks in request.ks)) > len(dataset):
        asked = f"the k={most} of --init's model" if request.model else f"--k {most}"
        raise InputError(f"{asked} is more clusters than the {len(dataset)} rows of {dataset.name}")
    return sorted(set(chain(*request.ks)))


def _prepare(request: Request, dataset: io.Dataset, observer: Observer) -> io.Prepared:
    given = request.preparing
    text = _text_options(request, dataset)
    threads = request.running.threads
    embed = io.EmbedOptions(given.embed_model, given.embeds, threads, observer.progress, observer.note)
    known = request.model.preprocessing.embedding_with(embed) if request.model else None
    with nullcontext() if request.embeds else observer.progress("Preparing"), about(dataset):
        if known:
            prepared = replace(known.apply(dataset), text=text)
        else:
            steps: dict[str, Any] = {"embed": embed if request.embeds else None, "svd": _svd(request, dataset)}
            prepared = io.prepare(dataset, idf=given.idf, scale=given.scale, text=text, **steps)
    for line in prepared.notes:
        observer.note(line)
    return prepared


def _text_options(request: Request, dataset: io.Dataset) -> io.TextOptions:
    given = request.preparing
    flags = [spelled(name, value) for name, value in changed(given, TEXT_OPTIONS).items()]
    if flags and dataset.texts is None:
        raise InputError(f"{flags[0]} is for raw text, but {dataset.name} holds numbers")
    stop_words: Any = given.stop_words or ()
    if isinstance(stop_words, Path):
        stop_words = io.read_stop_words(stop_words, request.reading.encoding)
    return io.TextOptions(
        stop_words, given.english_stop_words, given.min_df, given.max_df, given.ngrams, given.sublinear_tf
    )


def _svd(request: Request, dataset: io.Dataset) -> Callable[[Any], Any] | None:
    if not request.preparing.svd:
        return None
    from kmbackend.features.svd import truncated_svd

    options = request.running.resources | {"random_state": request.clustering.seed}
    if all(METRICS[metric].unit for metric in request.metrics(dataset)):
        options["metric"] = "cosine"
    return partial(truncated_svd, n_components=request.preparing.svd, **options)


def _sweeps(
    request: Request, dataset: io.Dataset, prepared: io.Prepared, rows: Any, ks: list[int] | None, observer: Observer
) -> list[SweepResult]:
    init: Any = request.clustering.init
    if request.model:
        init = request.model.centers
    elif request.starts is not None:
        init = prepared.preprocessing.apply(as_dataset(request.starts, dataset.reading)).rows
    sweeps: list[SweepResult] = []
    for metric in request.metrics(dataset):
        for place, normalize in enumerate(NORMALIZATIONS[request.clustering.normalize]):
            if place and METRICS[metric].unit:  # which sees unit rows either way
                sweeps.append(replace(sweeps[-1], runs=tuple(replace(run, normalize=True) for run in sweeps[-1])))
                continue
            with observer.progress(variant_name(metric, normalize)) as advance, about(dataset):
                settings = request.settings(metric, normalize)
                result = sweep(
                    rows, ks, dataset.classes, init=init, sample_weight=prepared.weights, progress=advance, **settings
                )
                result = settle(result, dataset, prepared, request.clustering.select)
            sweeps.append(result.choose(request.rule) if request.rule else result)
    return sweeps


def _record(request: Request, dataset: io.Dataset, prepared: io.Prepared, sweeps: list[SweepResult]) -> dict[str, Any]:
    """The options in force. Results get handed on, so files go by name and not by path."""
    options: dict[str, Any] = {"k": sweeps[0].ks, "choose_by": sweeps[0].choice.by if len(sweeps[0]) > 1 else None}
    options |= vars(request.clustering) | vars(request.preparing) | vars(request.reading)
    if request.model:
        options |= {name: request.model.options.get(name) for name in (*refitting.fixed_by(request.model), "names")}
    drawn = request.starts is None
    options |= {
        "metric": request.metrics(dataset),
        "init": request.clustering.init if drawn else request.starts,
        "restarts": (request.restarts or "auto") if drawn else 1,
        "passes": request.clustering.passes or "auto",
        "refine": drawn if request.clustering.refine is None else request.clustering.refine,
        "scale": prepared.preprocessing.scaled,
        "idf": prepared.preprocessing.idf is not None,
        "text_column": list(dataset.reading.text_columns) or request.reading.text_column,
    }
    first = prepared.preprocessing.first
    options |= {"embed": True, "embed_model": first.title} if isinstance(first, Embed) else {"embed": None}
    options |= {
        name: getattr(dataset.reading, name) or options[name] for name in ("format", "id_column", "label_column")
    }
    return {
        name: _recorded(name, value)
        for name, value in options.items()
        if value is not None and (dataset.texts is not None or name not in TEXT_OPTIONS)
    }


def _recorded(name: str, value: Any) -> Any:
    if isinstance(value, Path):
        return value.name
    return "given in memory" if name in (*BESIDE, "init", "stop_words") and not isinstance(value, str) else value
