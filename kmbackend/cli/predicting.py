"""`kmb predict`."""

import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from kmbackend import io
from kmbackend.cli.opening import read_input
from kmbackend.cli.terminal import note, print_json, progress
from kmbackend.errors import InputError
from kmbackend.evaluation import external_scores
from kmbackend.evaluation.outliers import OUTLIER_SHARE
from kmbackend.models import MODEL, Prediction, apply_model, as_model, model_file
from kmbackend.pipeline.flags import Output, Preparing, Reading, Running
from kmbackend.pipeline.opening import about, open_resources
from kmbackend.report import spreadsheets
from kmbackend.report.edits import CLUSTERS, unused_names_note
from kmbackend.report.folder import LABELS, PARQUET, check_targets, guarded_note, write_prediction
from kmbackend.report.wording import count, excerpt, percent, printable

MAX_SHARES = 12  # clusters whose shares are printed
_FILE_SUFFIX = re.compile(
    r"\.(xls[xmb]?|ods|tsv|tab|txt|dat|jsonl?|ndjson|html?|xml|pdf|np[yz]|feather|arrow|pq|h5|hdf5|pkl|pickle|kmb"
    r"|db|sqlite|gz|bz2|xz|zst|zip)",
    re.IGNORECASE,
)
"""A name that ends so is meant as a file. Others, such as ``run.v2``, are folders."""


def predict(
    path: Path, files: list[Path], output: Output, reading: Reading, preparing: Preparing, running: Running
) -> None:
    path = model_file(path)
    targets = _targets(output)
    shares = [output.out / CLUSTERS] if output.out and targets[0] != output.out else []
    if targets:
        check_targets(targets + shares, [path, *files, *reading.side_files, *filter(None, [output.names])])
    model = as_model(path, output.names, reading.encoding)
    embedding = io.EmbedOptions(preparing.embed_model, preparing.embed, running.threads, progress, note)
    preprocessing = model.preprocessing.embedding_with(embedding)
    with open_resources(running) as spread:
        dataset = read_input(files, reading, running, model.reading)
        with nullcontext() if preprocessing.embedded else progress("Preparing"), about(dataset):
            prepared = preprocessing.apply(dataset)
        with progress("Assigning"), about(dataset):
            assignment = apply_model(model, spread(prepared.rows), prepared=True, **running.resources)
            assignment = prepared.with_gaps_placed(assignment, model.centers, model.metric, model.normalize)
    prediction = Prediction.of(assignment, model)
    notes = [*prepared.notes, *assignment.notes, *([] if output.names else unused_names_note(path, model))]
    labels = assignment.labels
    if prepared.gaps is None and (unclustered := int((labels < 0).sum())):
        notes.append(f"{unclustered} of {len(labels)} rows are empty or hold only unknown terms, and got the label -1")
    scores = {} if dataset.classes is None else external_scores(dataset.classes, labels)
    if targets:
        notes += write_prediction(dataset, prediction, targets, bool(shares))
    if output.json:
        columns = spreadsheets.per_row(prediction)
        columns["labels"] = columns.pop("cluster")
        head = {"device": assignment.device, "n_samples": len(dataset), "n_features": model.preprocessing.width}
        head |= {"k": len(model.centers), "metric": model.metric, "normalize": model.normalize, **scores}
        by_cluster = {name: values.tolist() for name, values in prediction.shares().items()}
        head["clusters"] = [dict(zip(by_cluster, row, strict=True)) for row in zip(*by_cluster.values(), strict=True)]
        print_json(head | {"ids": list(dataset.ids), **{name: values.tolist() for name, values in columns.items()}})
    elif not targets:
        shown = printable if sys.stdout.isatty() else str
        notes += guarded_note(spreadsheets.write_labels(dataset, prediction, sys.stdout, shown))
        sys.stdout.flush()
    if model.sizes is not None:
        _show_shares(prediction.shares())
    for line in notes:
        note(f"Note: {line}", fg="yellow")
    agreement = f"; against the classes, F1 {scores['f1']:.3f} and NMI {scores['nmi']:.3f}" if scores else ""
    note(f"Assigned {count(len(labels), 'row')} to {len(model.centers)} clusters on {assignment.device}{agreement}")
    if prediction.outlier is None:
        note("To mark rows that fit no cluster and to compare shares, refit this model with --init")
    else:
        marked = int(prediction.outlier.sum())
        note(
            f"Outliers, which fit no cluster: {count(marked, 'row')} ({percent(marked / len(labels))}); "
            f"about {percent(OUTLIER_SHARE)} is normal for rows like the training rows"
        )
    if targets:
        note(f"Wrote {', '.join(map(str, targets + shares))}")


def _show_shares(shares: dict[str, np.ndarray]) -> None:
    """The clusters whose shares moved most."""
    now = shares["share"]
    before = shares["training_share"]
    order = np.lexsort((-np.abs(now - before), ~shares["shifted"]))
    note("Cluster  Training     Now         Name", reset=True)
    for c in order[:MAX_SHARES].tolist():
        shift = ("up" if now[c] > before[c] else "down") if shares["shifted"][c] else ""
        name = excerpt(shares["name"][c], 44) if "name" in shares else ""
        note(f"{c:>7}  {before[c]:>8.1%}  {now[c]:>6.1%}  {shift:<5}  {name}", reset=True)
    if len(order) > MAX_SHARES:
        note(f"... and {count(len(order) - MAX_SHARES, 'cluster')} that moved less; see --out or --json")


def _targets(output: Output) -> list[Path]:
    out = output.out
    if out is None:
        if output.parquet:
            raise InputError("--parquet needs --out")
        return []
    if out.suffix.lower() in (".csv", ".parquet") and not os.path.isdir(out):
        if out.name == CLUSTERS and os.path.exists(out.with_name(MODEL)):
            raise InputError(f"{out} is for the names of a model's clusters; give --out another file")
        return list(dict.fromkeys([out, out.with_suffix(".parquet")])) if output.parquet else [out]
    if _FILE_SUFFIX.fullmatch(out.suffix) and not os.path.isdir(out):
        raise InputError(
            f"--out cannot write {out.suffix} files; give a folder, or a .csv or .parquet file such as "
            f"{out.with_suffix('.csv')}"
        )
    training = [name for name in (LABELS, CLUSTERS) if os.path.exists(out / name)]
    if training and os.path.exists(out / MODEL):
        raise InputError(
            f"{out / training[0]} describes a model's training rows; "
            f"give --out another folder, or a file such as {out / 'predicted.csv'}"
        )
    return [out / LABELS, out / PARQUET] if output.parquet else [out / LABELS]
