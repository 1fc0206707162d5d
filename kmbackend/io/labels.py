"""Files with one value for each row: classes, clusters or ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kmbackend.dataset import Dataset, Numbered, Reading, class_array, name_key
from kmbackend.errors import InputError, listed, quoted
from kmbackend.io.arrays import load_npy
from kmbackend.io.file import File, PathLike
from kmbackend.io.formats import SAMPLE_LINES, marked_format
from kmbackend.io.tables.cells import cell_text
from kmbackend.io.tables.contents import describe
from kmbackend.io.tables.delimited import looks_delimited
from kmbackend.io.tables.names import CLASS_NAMES
from kmbackend.io.tables.opening import OPENERS
from kmbackend.io.tables.roles import find_id, find_named, keys
from kmbackend.io.tables.table import Table

_LIST_HEADERS = ("id", "ids", "label", "labels", "class", "classes", "cluster")
_CLUSTER_FIRST = ("cluster", *CLASS_NAMES)


@dataclass(frozen=True, eq=False)
class Labels:
    """The class or cluster of each row, as strings, with the rows' ids if the file gives them."""

    values: np.ndarray
    ids: Sequence[str] | None
    name: str
    column: str = ""
    """The name of the column that they came from, if the file has several."""

    def aligned(self, ids: Sequence[str] | None, n_rows: int, owner: str) -> np.ndarray:
        """The values in the order of `owner`'s rows: joined by id when both sides have ids, and else by position."""
        theirs = None if ids is None or _are_row_numbers(ids) else ids
        if self.ids is not None and theirs is None and len(self.ids) == n_rows:
            numbers = Numbered(range(n_rows))
            theirs = numbers if set(self.ids) == set(numbers) else None
        if self.ids is None or theirs is None or list(theirs) == list(self.ids):
            if len(self.values) != n_rows:
                raise InputError(f"{self.name} has {len(self.values)} labels, but {owner} has {n_rows} rows")
            return self.values
        by_id: dict[str, str] = {}
        for id_, value in zip(self.ids, self.values.tolist(), strict=True):
            if by_id.setdefault(id_, value) != value:
                raise InputError(
                    f"{self.name} gives the id {quoted(id_)} two labels, so it cannot be joined to {owner}"
                )
        if missing := [id_ for id_ in theirs if id_ not in by_id]:
            if len(self.values) == n_rows and _are_row_numbers(self.ids):
                return self.values
            raise InputError(
                f"{self.name} has {len(self.values)} labels, and none for {len(missing)} of the {n_rows} rows of "
                f"{owner}: {listed(missing[:3])}"
            )
        return class_array([by_id[id_] for id_ in theirs])


def read_labels(
    path: PathLike,
    *,
    column: str | None = None,
    id_column: str | None = None,
    encoding: str | None = None,
    truth: bool = False,
) -> Labels:
    """Read one label a line, a 1-D .npy array, or a table such as labels.csv.

    In a table the labels are in `column`, or else the one named ``cluster``, ``label``, ``class`` or the like,
    or else the only one beside the ids. With `truth`, classes come before ``cluster``, except in a labels.csv,
    so that two runs can be compared.
    """
    file = File(path, encoding)
    asked = Reading(label_column=column, id_column=id_column)
    table = _open(file, asked)
    return _labels(table, asked, Reading(), CLASS_NAMES if truth and "runner_up" not in table.names else _CLUSTER_FIRST)


def pair_labels(predicted: Labels, truth: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the true label of each predicted row."""
    return predicted.values, truth.aligned(predicted.ids, len(predicted.values), predicted.name)


def with_ids(dataset: Dataset, ids: Sequence[str], *remarks: str) -> Dataset:
    """The data set with other ids, and with these remarks in place of those on its own."""
    kept = [remark for remark in dataset.remarks if not remark.startswith("ids from")]
    return replace(dataset, ids=ids, remarks=(*kept, *remarks))


def with_classes(dataset: Dataset, classes: np.ndarray | None, *remarks: str) -> Dataset:
    """The same for classes."""
    kept = [remark for remark in dataset.remarks if not remark.startswith(("classes from", "no classes"))]
    return replace(dataset, classes=classes, guessed_classes=False, remarks=(*kept, *remarks))


def labels_in(file: File, asked: Reading, like: Reading) -> Labels:
    """The labels in a file. Its ids are looked for first in the column that `like` names."""
    return _labels(_open(file, asked), asked, like, CLASS_NAMES)


def _labels(table: Table, asked: Reading, like: Reading, preferred: tuple[str, ...]) -> Labels:
    file = table.file
    columns = describe(table)
    if asked.label_column and len(columns) > 1:
        label: int | None = table.require(asked.label_column, "--label-column")
    else:
        label = find_named(columns, preferred)
    id_ = find_id(table, [c for c in columns if c.index != label], asked, like) if len(columns) > 1 else None
    if id_ is None and len(columns) == 2 and label != 0 and columns[0].unique:
        id_ = 0
    if label is None:
        others = [c.index for c in columns if c.index != id_]
        if len(others) != 1:
            raise file.error(f"choose the column of labels with --label-column; the columns are {listed(table.names)}")
        label = others[0]
    values = keys(table, label)
    if "" in values:
        raise table.error(values.index(""), label, "the label is missing")
    ids = None if id_ is None else keys(table, id_)
    return Labels(class_array(values), ids, file.name, table.names[label] if len(columns) > 1 else "")


def ids_in(file: File, asked: Reading) -> list[str]:
    """Read one id a line, a 1-D .npy array, or a table's id column."""
    table = _open(file, asked, labelled=False)
    if len(table.names) == 1:
        return keys(table, 0)
    column = find_id(table, describe(table), asked, Reading())
    if column is None:
        raise file.error(f"choose the column of ids with --id-column; the columns are {listed(table.names)}")
    return keys(table, column)


def _open(file: File, asked: Reading, labelled: bool = True) -> Table:
    format = marked_format(file)
    if format == "npy":
        array = load_npy(file)
        if array.ndim == 0 or array.size != len(array) or not array.size:
            raise file.error(f"expected one value for each row, but the shape is {array.shape}")
        values = (array.astype(str) if array.dtype.kind == "S" else array).ravel().tolist()
        return Table(file, [""], [list(map(cell_text, values))])
    if format in OPENERS:
        return OPENERS[format](file, asked, Reading())
    lines = {n: text for n, text in enumerate(map(str.strip, file.lines()), 1) if text}
    if not lines:
        raise file.error("there are no rows")
    values = list(lines.values())
    if any(mark in values[0] for mark in ",;\t") and looks_delimited(values[:SAMPLE_LINES], asked):
        return OPENERS["csv"](file, asked, Reading())
    if labelled and _are_ids_and_labels(values):
        return OPENERS["csv"](file, replace(asked, delimiter=" "), Reading())
    named = [name_key(name) for name in (asked.label_column, asked.id_column) if name]
    start = int(name_key(values[0]) in {*_LIST_HEADERS, *named} and values.count(values[0]) == 1)
    table = Table(file, [values[0] if start else ""], [values[start:]], list(lines)[start:])
    table.unit = "line"
    return table


def _are_ids_and_labels(lines: list[str]) -> bool:
    """Whether each line is a distinct id and one of a few labels. Taken whole, each would be a class of one row."""
    if any(len(line.split()) != 2 for line in lines):
        return False
    ids, labels = map(set, zip(*map(str.split, lines), strict=True))
    return len(labels) < len(ids) == len(lines)


def _are_row_numbers(ids: Sequence[str]) -> bool:
    return isinstance(ids, Numbered) or all(id_ == str(i) for i, id_ in enumerate(ids))
