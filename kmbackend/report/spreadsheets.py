"""The scores and the rows' labels as CSV and Parquet."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from kmbackend.io import Dataset, Numbered
from kmbackend.models import Prediction
from kmbackend.numerics.metrics import METRICS
from kmbackend.report.wording import excerpt

BATCH = 1 << 16  # rows held as Python objects at a time
TEXT_LENGTH = 300
_FLOAT = "%.9g"
_NEEDS_QUOTES = re.compile(r'[",\r\n]')

# A spreadsheet takes a cell that starts with one of these signs for a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"['\s]*[-+=@]|'*[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+=@]")
# Ids must still join, so those like -Xk3_a and @anna stay exact: with no bracket or operator, they can call nothing.
_HARMLESS_ID = re.compile(rf"{_HARMLESS.pattern}|[-+@][-\w.]*")


def guard(text: str, harmless: re.Pattern[str] = _HARMLESS) -> str:
    """The text as a CSV cell that a spreadsheet shows and does not run."""
    return "'" + text if _FORMULA.match(text) and not harmless.fullmatch(text) else text


def guard_id(text: str) -> str:
    return guard(text, _HARMLESS_ID)


def unguard_id(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guard_id(cell[1:]) == cell else cell


def write_scores(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def write_columns(columns: Mapping[str, Any], file: TextIO) -> None:
    """Arrays of numbers or of users' text, as CSV."""
    file.write(",".join(columns) + "\n")
    file.write(_lines([_cells(values) if values.dtype == object else values for values in columns.values()]))


def write_labels(dataset: Dataset, prediction: Prediction, file: TextIO, clean: Callable[[str], str] = str) -> int:
    """Write a CSV row for each input row, in order, with users' text passed through `clean`.

    Return how many ids needed an apostrophe.
    """
    guarded = 0
    # Each name is made safe once, and not for each of its rows.
    names = prediction.model.names and _cells(map(clean, prediction.model.names))
    for number, batch in enumerate(_batches(dataset, prediction, names)):
        if number == 0:
            file.write(",".join(batch) + "\n")
        texts = {name: list(map(clean, values)) for name, values in batch.items() if isinstance(values, list)}
        safe = {name: _guarded(values, guard_id if name == "id" else guard) for name, values in texts.items()}
        guarded += sum(map(str.__ne__, texts.get("id", ()), safe.get("id", ())))
        file.write(_lines([_quoted(safe[name]) if name in safe else values for name, values in batch.items()]))
    return guarded


def write_labels_parquet(dataset: Dataset, prediction: Prediction, path: Path) -> None:
    """The columns of `write_labels`, with every id and class exactly as it was read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def table(batch: dict[str, Any]) -> Any:
        batch["id"] = list(map(str, batch["id"]))
        return pa.table({name: pa.array(values, from_pandas=True) for name, values in batch.items()})

    tables = map(table, _batches(dataset, prediction, prediction.model.names))
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for rest in tables:
            writer.write_table(rest)


def per_row(prediction: Prediction) -> dict[str, np.ndarray]:
    """The arrays under the names that the outputs give them."""
    return _part(prediction, slice(None), _lookup(prediction.model.names))


def _lookup(names: Sequence[str] | None) -> np.ndarray | None:
    """The label -1 has no name."""
    return None if names is None else np.array([*names, ""], object)


def _part(prediction: Prediction, part: slice, names: np.ndarray | None) -> dict[str, np.ndarray]:
    labels = prediction.labels[part]
    measure = "similarity" if METRICS[prediction.model.metric].similarity else "distance"
    columns = {
        "cluster": labels,
        measure: prediction.distance[part],
        "runner_up": prediction.runner_up[part],
        "margin": prediction.margin[part],
    }
    if names is not None:
        columns["name"] = names[labels]
    marks = {"outlier": prediction.outlier, "gaps": prediction.gaps}
    return columns | {name: values[part] for name, values in marks.items() if values is not None}


def _batches(dataset: Dataset, prediction: Prediction, names: Sequence[str] | None) -> Iterator[dict[str, Any]]:
    lookup = _lookup(names)
    for first in range(0, len(dataset), BATCH):
        part = slice(first, first + BATCH)
        ids = dataset.ids[part]
        batch: dict[str, Any] = {"id": ids.numbers if isinstance(ids, Numbered) else list(ids)}
        batch |= _part(prediction, part, lookup)
        if dataset.classes is not None:
            batch["class"] = list(map(str, dataset.classes[part].tolist()))
        if dataset.texts is not None:
            batch["text"] = [excerpt(text, TEXT_LENGTH) for text in dataset.texts[part]]
        yield batch


def _cells(texts: Iterable[str]) -> list[str]:
    return _quoted(_guarded(list(texts), guard))


def _guarded(texts: list[str], guarding: Callable[[str], str]) -> list[str]:
    return list(map(guarding, texts)) if any(map(_FORMULA.match, texts)) else texts


def _quoted(texts: list[str]) -> list[str]:
    if not _NEEDS_QUOTES.search("".join(texts)):
        return texts
    return ['"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text for text in texts]


def _lines(columns: list[Any]) -> str:
    """CSV from columns of numbers and of ready cells. One formatting call is thrice as fast as the csv module."""
    cells: list[Any] = [None] * (len(columns) * len(columns[0]))
    formats = ["%s"] * len(columns)
    for at, values in enumerate(columns):
        if isinstance(values, np.ndarray):
            if values.dtype == object:
                values = values.tolist()
            elif np.isnan(values).any():
                values = [_FLOAT % value if value == value else "" for value in values.tolist()]
            else:
                formats[at] = _FLOAT if values.dtype.kind == "f" else "%d"
                values = values.tolist()
        cells[at :: len(columns)] = values
    return ((",".join(formats) + "\n") * len(columns[0])) % tuple(cells)
