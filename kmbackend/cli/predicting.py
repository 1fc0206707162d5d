"""`kmb predict`."""

import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path

from kmbackend import io
from kmbackend.cli.opening import read_input
from kmbackend.cli.terminal import note, print_json, progress
from kmbackend.errors import InputError
from kmbackend.evaluation import external_scores
from kmbackend.models import apply_model
from kmbackend.pipeline.flags import Output, Preparing, Reading, Running
from kmbackend.pipeline.opening import about, open_resources
from kmbackend.report import spreadsheets
from kmbackend.report.folder import LABELS, MODEL, PARQUET, check_targets, guarded_note, write_assignment
from kmbackend.report.wording import count, printable

_FILE_SUFFIX = re.compile(
    r"\.(xls[xmb]?|ods|tsv|tab|txt|dat|jsonl?|ndjson|html?|xml|pdf|np[yz]|feather|arrow|pq|h5|hdf5|pkl|pickle|kmb"
    r"|db|sqlite|gz|bz2|xz|zst|zip)",
    re.IGNORECASE,
)
"""A name that ends so is meant as a file. Others, such as ``run.v2``, are folders."""


def predict(
    path: Path, files: list[Path], output: Output, reading: Reading, preparing: Preparing, running: Running
) -> None:
    path = path / MODEL if os.path.isdir(path) else path
    if targets := _targets(output):
        check_targets(targets, [path, *files, *reading.side_files])
    model = io.load_model(path)
    embedding = io.EmbedOptions(preparing.embed_model, preparing.embed, running.threads, progress, note)
    preprocessing = model.preprocessing.embedding_with(embedding)
    with open_resources(running) as spread:
        dataset = read_input(files, reading, running, model.reading)
        with nullcontext() if preprocessing.embedded else progress("Preparing"), about(dataset):
            prepared = preprocessing.apply(dataset)
        with progress("Assigning"), about(dataset):
            assignment = apply_model(model, spread(prepared.rows), prepared=True, **running.resources)
            assignment = prepared.with_gaps_placed(assignment, model.centers, model.metric, model.normalize)
    notes = [*prepared.notes, *assignment.notes]
    labels = assignment.labels
    if prepared.gaps is None and (unclustered := int((labels < 0).sum())):
        notes.append(f"{unclustered} of {len(labels)} rows are empty or hold only unknown terms, and got the label -1")
    scores = {} if dataset.classes is None else external_scores(dataset.classes, labels)
    if targets:
        notes += write_assignment(dataset, assignment, model.metric, targets)
    if output.json:
        columns = spreadsheets.per_row(assignment, model.metric)
        columns["labels"] = columns.pop("cluster")
        head = {"device": assignment.device, "n_samples": len(dataset), "n_features": model.preprocessing.width}
        head |= {"k": len(model.centers), "metric": model.metric, "normalize": model.normalize, **scores}
        print_json(head | {"ids": list(dataset.ids), **{name: values.tolist() for name, values in columns.items()}})
    elif not targets:
        shown = printable if sys.stdout.isatty() else str
        notes += guarded_note(spreadsheets.write_labels(dataset, assignment, model.metric, sys.stdout, shown))
        sys.stdout.flush()
    for line in notes:
        note(f"Note: {line}", fg="yellow")
    agreement = f"; against the classes, F1 {scores['f1']:.3f} and NMI {scores['nmi']:.3f}" if scores else ""
    note(f"Assigned {count(len(labels), 'row')} to {len(model.centers)} clusters on {assignment.device}{agreement}")
    if targets:
        note(f"Wrote {', '.join(map(str, targets))}")


def _targets(output: Output) -> list[Path]:
    out = output.out
    if out is None:
        if output.parquet:
            raise InputError("--parquet needs --out")
        return []
    if out.suffix.lower() in (".csv", ".parquet") and not os.path.isdir(out):
        return list(dict.fromkeys([out, out.with_suffix(".parquet")])) if output.parquet else [out]
    if _FILE_SUFFIX.fullmatch(out.suffix) and not os.path.isdir(out):
        raise InputError(
            f"--out cannot write {out.suffix} files; give a folder, or a .csv or .parquet file such as "
            f"{out.with_suffix('.csv')}"
        )
    if os.path.exists(out / MODEL) and os.path.exists(out / LABELS):
        raise InputError(
            f"{out / LABELS} holds the labels of a model's training rows; "
            f"give --out another folder, or a file such as {out / 'predicted.csv'}"
        )
    return [out / LABELS, out / PARQUET] if output.parquet else [out / LABELS]
