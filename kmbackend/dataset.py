"""What the readers are asked for and what they return."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, overload

import numpy as np

from kmbackend.numerics.sparsity import is_sparse

Kind = Literal["vectors", "table", "counts", "text"]

OPEN_ENDED = ("counts", "cluto", "svmlight")
"""The formats that name columns by id, so that two files of one kind may differ in width."""


class Numbered(Sequence[str]):
    """Names that are only numbers (``"0"``, ``"1"``, ...), made when asked for, so a billion cost nothing."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Numbered: ...
    def __getitem__(self, index: int | slice) -> str | Numbered:
        return Numbered(self.numbers[index]) if isinstance(index, slice) else str(self.numbers[index])


@dataclass(frozen=True)
class Reading:
    """How to read a file: the user's choices going in, and what was settled on coming out.

    A model keeps the settled record, so that new files are read as its training file was.
    """

    format: str | None = None
    suffix: str | None = None
    """The suffix of the file that was read: another with that suffix is taken to have the same format."""
    encoding: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    text_columns: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    transpose: bool = False

    @property
    def names_columns(self) -> bool:
        return bool(self.id_column or self.label_column or self.text_columns or self.columns or self.exclude)


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column of categories or dates, which describes the clusters but does not shape them."""

    name: str
    holds: Literal["categories", "dates"]
    codes: np.ndarray
    values: Sequence[str]
    """Row i holds ``values[codes[i]]``, as it was written. A value may be listed more than once."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of one or more files, in file order, with what is known about them."""

    rows: Any
    """A 2-D array (a read-only memory map for ``.npy``), a canonical CSR array, `Shards`, or a list of texts."""
    kind: Kind
    ids: Sequence[str]
    """One for each row, exactly as written; `Numbered` from 0 when the input has none."""
    classes: np.ndarray | None = None
    """The class of each row, as an array of strings."""
    columns: Sequence[str] | None = None
    """The name of each column or term."""
    first_column: int = 0
    """The number by which the file calls column 0: 1 for CLUTO and Matrix Market."""
    reading: Reading = field(default_factory=Reading)
    remarks: tuple[str, ...] = ()
    """What the reader decided: which columns play which part, what it skipped."""
    name: str = ""
    """The file or files, for messages."""
    guessed_classes: bool = False
    """Whether the classes are only a column that looked like classes."""
    left_out: tuple[str, ...] = ()
    """The columns of a table that are not clustered, and hold neither its ids nor its classes."""
    described: tuple[Attribute, ...] = ()
    """Those of them that hold categories or dates."""
    captions: Sequence[str] | None = None
    """The text that a table has beside its vectors. It explains the clusters, but does not shape them."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def texts(self) -> Sequence[str] | None:
        """Each row's text, if there is any, whether it is clustered or not."""
        return self.rows if self.kind == "text" else self.captions

    @property
    def has_ids(self) -> bool:
        """Whether the ids came from the input."""
        return not isinstance(self.ids, Numbered)

    @property
    def default_metric(self) -> str:
        """Cosine for documents, else Euclidean."""
        return "cosine" if self.kind in ("counts", "text") else "euclidean"

    @property
    def description(self) -> str:
        """One line that says what was read and which columns were used. It holds users' text: print it plain."""
        if self.kind == "text":
            size = f"{len(self):,} {'documents' if len(self) > 1 else 'document'}"
        else:
            size = f"{len(self):,} x {self.rows.shape[1]:,}"
        if is_sparse(self.rows):
            size += f" with {self.rows.nnz:,} non-zeros"
        how = ", ".join(filter(None, [self.reading.format, self.reading.encoding]))
        return "; ".join([f"Read {self.name}{how and f' ({how})'}: {size}", *self.remarks])


def class_array(classes: list[str]) -> np.ndarray:
    """Classes as an array, in one Unicode form.

    Fixed-width strings sort quickly, but one long string would widen them all.
    """
    forms = {name: unicodedata.normalize("NFC", name) for name in set(classes)}
    if any(name != form for name, form in forms.items()):
        classes = [forms[name] for name in classes]
    longest = max(map(len, forms.values()))
    return np.array(classes, f"U{max(longest, 1)}" if longest <= 64 else object)


def join_attributes(parts: Sequence[Dataset]) -> tuple[Attribute, ...]:
    """The attributes of the first part, for the rows of all. A part that lacks one has gaps there."""
    by_name = [{name_key(attribute.name): attribute for attribute in part.described} for part in parts]
    joined = []
    for key, first in by_name[0].items():
        codes = []
        values: list[str] = []
        for part, attributes in zip(parts, by_name, strict=True):
            own = attributes.get(key) or replace(first, codes=np.zeros(len(part), np.int32), values=[""])
            codes.append(own.codes.astype(np.int32) + len(values))
            values += own.values
        joined.append(replace(first, codes=np.concatenate(codes), values=values))
    return tuple(joined)


def numbered(rows: Any, kind: Kind, **known: Any) -> Dataset:
    """A data set whose ids are its row numbers."""
    return Dataset(rows, kind, Numbered(range(len(rows) if kind == "text" else rows.shape[0])), **known)


def name_key(name: str) -> str:
    """A column's name, without the differences that nobody means: letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
