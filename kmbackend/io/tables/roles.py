"""Which columns of a table are clustered, which hold the ids and classes, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kmbackend.dataset import Attribute, Dataset, Kind, Numbered, Reading, class_array, name_key
from kmbackend.errors import listed, quoted
from kmbackend.io.numbers import is_count
from kmbackend.io.tables.cells import is_numeric_column
from kmbackend.io.tables.contents import Column, describe
from kmbackend.io.tables.names import BODY_NAMES, CLASS_NAMES, id_rank, is_id_name
from kmbackend.io.tables.table import SAMPLE_ROWS, Table

MANY_NUMBERS = 10
"""With this many columns of numbers, a table is about them even if it also holds prose."""
EMBEDDING_WIDTH = 64
"""With this many, they are taken to stand for the prose, which then explains the clusters."""
MAX_DOUBTS = 4
MOST_ATTRIBUTES = 50

_NAMING = ("words", "codes", "dates")
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


def find_id(table: Table, columns: list[Column], asked: Reading, like: Reading) -> int | None:
    """The column that was asked for, or is named like an id, or is the unnamed first one of R and pandas."""
    if asked.id_column:
        return table.require(asked.id_column, "--id-column")
    found = table.find(like.id_column) if like.id_column else None
    if any(column.index == found for column in columns):
        return found
    named = [c for c in columns if _is_id_like(table, c) and (c.unique or name_key(c.name) in ("id", "word"))]
    return min(named, key=lambda c: id_rank(c.name)).index if named else None


def find_named(columns: list[Column], names: tuple[str, ...]) -> int | None:
    """The column with the earliest of these names."""
    usable = {name_key(c.name): c.index for c in reversed(columns) if c.holds not in ("nothing", "vectors")}
    return next((usable[name] for name in names if name in usable), None)


def keys(table: Table, column: int) -> list[str]:
    """A column of ids or classes: the text as written, less the spaces around it."""
    return list(map(str.strip, table.texts(column)))


def to_dataset(table: Table, asked: Reading, like: Reading) -> Dataset:
    """Give each column its part, and say so in the remarks."""
    columns = describe(table)
    free = list(columns)

    def take(*indices: int | None) -> None:
        taken = set(indices)
        free[:] = [column for column in free if column.index not in taken]

    excluded = _named(table, asked.exclude, "--exclude")
    kind, features = _requested_features(table, asked, like, excluded)
    label = table.require(asked.label_column, "--label-column") if asked.label_column else None
    captions = [table.require(name, "--text-column") for name in asked.text_columns] if asked.columns else []
    take(label, *features, *captions, *excluded)
    id_ = find_id(table, free, asked, like)
    take(id_)
    if label is None:
        label = find_named(free, (name_key(like.label_column), *CLASS_NAMES) if like.label_column else CLASS_NAMES)
        take(label)
    if not features:
        kind, features = _likely_features(table, free)
        take(*features)
    if not captions and (kind == "vectors" or (kind == "table" and len(features) >= EMBEDDING_WIDTH)):
        captions = [c.index for c in free if c.holds == "prose" and not _is_id_like(table, c)]
        take(*captions)
    if label is None and not any(table.given_names):
        spare = [c.index for c in free if c.repetitive and c.holds in ("words", "numbers")]
        label = spare[0] if len(spare) == 1 else None
        take(label)
    if id_ is None:
        serial = [c for c in free[:1] if c.index == 0 and c.holds == "numbers" and kind != "table"]
        id_ = next((c.index for c in [*serial, *(c for c in free if c.holds in _NAMING)] if c.unique), None)
        take(id_)

    names = tuple(table.names[i] for i in features)
    rows = _load(table, kind, features)
    ids = Numbered(range(len(rows) if kind == "text" else rows.shape[0])) if id_ is None else keys(table, id_)
    remarks = [*table.remarks, f"{'numbers' if kind == 'table' else kind} from {listed(names)}"]
    if captions:
        remarks.append(f"text to explain them from {listed([table.names[i] for i in captions])}")
    if id_ is not None:
        remarks.append(f"ids from {quoted(table.names[id_])}")
    classes = None if label is None else _classes(table, label, bool(asked.label_column), remarks)
    unused = [c for c in free if not _is_padding(table, c)]
    if left_out := [table.names[i] for i in sorted({c.index for c in unused} | set(excluded) - {id_, label})]:
        remarks.append(f"left out {listed(left_out)}")
    if label is not None and classes is None:
        unused.append(columns[label])
        left_out.append(table.names[label])
    described = _attributes(table, unused)
    if id_ is not None and columns[id_].holds == "dates":
        described += (Attribute(table.names[id_], "dates", np.arange(len(ids)), ids),)
    if kind == "table" and isinstance(rows, np.ndarray):
        _refuse_totals(table, rows, features)

    reading = replace(
        asked,
        id_column=None if id_ is None else table.names[id_],
        label_column=None if label is None else table.names[label],
        text_columns=names if kind == "text" else (),
        columns=() if kind == "text" else names,
    )
    return Dataset(
        rows,
        kind,
        ids,
        classes,
        names if kind == "table" else None,
        reading=reading,
        remarks=tuple(remarks),
        guessed_classes=classes is not None and not asked.label_column,
        left_out=tuple(left_out),
        described=described,
        captions=_load(table, "text", captions) if captions else None,
    )


def doubts(rows: np.ndarray, names: Sequence[str] | None, roles_fixed: bool) -> list[str]:
    """Point out digits that do not fit, and columns that are clustered but look like ids or, at either end, classes."""
    n, width = rows.shape
    names = names or [f"column {i + 1}" for i in range(width)]
    largest = max(np.fmax.reduce(rows, axis=None), -np.fmin.reduce(rows, axis=None))
    found = ["numbers beyond 2**53 keep only 16 digits"] if largest >= 2**53 else []
    head = rows[:SAMPLE_ROWS]
    whole = ~(head % 1).any(axis=0)
    counts_up = (np.diff(head, axis=0) == 1).all(axis=0) & (n > 5)
    for i in np.flatnonzero(whole).tolist() if n > 1 and width > 1 and not roles_fixed else ():
        suspect = name_key(names[i]).endswith("id") or (i == 0 and whole.sum() == 1)
        if counts_up[i] or (suspect and len(np.unique(head[:, i])) == len(head)):
            found.append(f"{quoted(names[i])} is clustered but looks like ids (--id-column)")
        elif i in (0, width - 1) and 1 < len(np.unique(rows[:: n // 1000 + 1, i])) <= min(n // 3, 30):
            found.append(f"{quoted(names[i])} is clustered but looks like classes (--label-column)")
    return found[:MAX_DOUBTS]


def _is_id_like(table: Table, column: Column) -> bool:
    if is_id_name(column.name) or column.name in table.index:
        return True
    if name_key(column.name).endswith("id"):  # "customerid" is told from "paid" or "lipid" by its serial numbers
        cells = column.cells
        return len(cells) > 5 and all(map(is_count, cells)) and bool((np.diff(list(map(int, cells))) > 0).all())
    return column.index == 0 and not column.name and any(table.given_names)


def _is_padding(table: Table, column: Column) -> bool:
    """Whether a column is only what a delimiter at the end of each line leaves."""
    return column.holds == "nothing" and not column.name and not any(keys(table, column.index))


def _requested_features(table: Table, asked: Reading, like: Reading, excluded: list[int]) -> tuple[Kind, list[int]]:
    """The columns that the user named, or else that the file to be matched used. None leaves them to be judged."""
    chosen = asked if asked.text_columns or asked.columns else like
    origin = "" if chosen is asked else "used for the earlier rows; see "
    if asked.columns:
        features = _named(table, asked.columns, "--columns")
    elif chosen.columns:
        features = list(dict.fromkeys(table.require(name, origin + "--columns") for name in chosen.columns))
    else:
        features = [table.require(name, origin + "--text-column") for name in chosen.text_columns]
    if chosen is like and (needed := [table.names[i] for i in features if i in excluded]):
        raise table.file.error(f"--exclude cannot leave out {listed(needed)}, which the earlier rows were clustered by")
    kept = [index for index in features if index not in excluded]
    if features and not kept:
        raise table.file.error("--exclude leaves none of the columns that were asked for")
    if not chosen.columns:
        return "text", kept
    return "vectors" if len(kept) == 1 and table.holds_vectors(kept[0]) else "table", kept


def _named(table: Table, names: Sequence[str], option: str) -> list[int]:
    """The columns of an option that lists them with commas, which may also be part of a name."""
    parts = [part.strip() for name in names for part in ([name] if table.find(name) is not None else name.split(","))]
    return list(dict.fromkeys(table.require(part, option) for part in parts))


def _attributes(table: Table, columns: list[Column]) -> tuple[Attribute, ...]:
    """Those that hold dates, or a few values many times over."""
    naming = [c for c in columns if c.holds in (*_NAMING, "numbers") or (c.holds == "prose" and c.is_nominal)]
    described = [c for c in naming if c.holds == "dates" or c.repetitive]
    return tuple(
        Attribute(table.names[c.index], "dates" if c.holds == "dates" else "categories", *table.coded(c.index))
        for c in described[:MOST_ATTRIBUTES]
    )


def _likely_features(table: Table, free: list[Column]) -> tuple[Kind, list[int]]:
    candidates = [c for c in free if not _is_id_like(table, c) and name_key(c.name) not in CLASS_NAMES]

    def holding(content: str) -> list[int]:
        return [c.index for c in candidates if c.holds == content]

    def names(indices: list[int]) -> str:
        return listed([table.names[i] for i in indices])

    vectors = holding("vectors")
    numbers = holding("numbers")
    prose = holding("prose")
    if len(vectors) > 1:
        raise table.file.error(f"{names(vectors)} all hold vectors; choose one with --columns")
    if vectors:
        return "vectors", vectors
    measures = [c for c in candidates if c.holds == "numbers" and not c.is_flag] if prose else []
    if len(measures) >= 2 and all(c.is_nominal for c in candidates if c.holds == "prose"):
        return "table", numbers
    if prose and len(measures) < MANY_NUMBERS:
        if len(measures) < 2 or len(prose) >= len(measures) or find_named(free, BODY_NAMES) in prose:
            return "text", prose
        raise table.file.error(
            f"there is text in {names(prose)} and numbers in {names(numbers)}; choose with --text-column or --columns"
        )
    if numbers:
        return "table", numbers
    if len(table.names) == 1 and holding("words"):
        return "text", holding("words")
    if len(table.names) == 1 and free and is_numeric_column(free[0].filled):
        return "table", [0]
    raise table.file.error(
        f"no column holds numbers or prose; the columns are {listed(table.names)}; see --text-column and --delimiter"
    )


def _load(table: Table, kind: Kind, features: list[int]) -> Any:
    if kind == "text":
        return list(map("\n".join, zip(*map(table.texts, features), strict=True)))
    return table.vectors(features[0]) if kind == "vectors" else table.numbers(features)


def _classes(table: Table, column: int, asked_for: bool, remarks: list[str]) -> np.ndarray | None:
    """A column that only has the name of classes, such as a continuous ``target``, is passed over with a remark."""
    classes = keys(table, column)
    name = quoted(table.names[column])
    distinct = set(classes)
    if asked_for and "" in distinct:
        raise table.error(classes.index(""), column, "the class is missing")
    if not asked_for and ("" in distinct or len(distinct) > max(20, len(classes) // 2)):
        remarks.append(f"no classes, since {name} has {'empty cells' if '' in distinct else 'too many values'}")
        return None
    remarks.append(f"classes from {name}")
    return class_array(classes)


def _refuse_totals(table: Table, rows: np.ndarray, features: list[int]) -> None:
    """A row of totals would take a cluster for itself. One sum tells, since other cells may be gaps or means."""
    last = rows[-1]
    others = set(range(len(table.names))) - set(features)
    if others and len(rows) > 2 and np.any((last != 0) & np.isclose(last, _sums_without_gaps(rows[:-1]), rtol=1e-3)):
        for column in others:
            if _TOTAL.fullmatch(table.texts(column)[-1].strip()):
                raise table.error(len(rows) - 1, column, "this row holds the totals of the others; remove it")


def _sums_without_gaps(rows: np.ndarray) -> np.ndarray:
    sums = rows.sum(axis=0)
    for column in np.flatnonzero(np.isnan(sums)):  # `nansum` of all columns would copy the table
        sums[column] = np.nansum(rows[:, column])
    return sums
