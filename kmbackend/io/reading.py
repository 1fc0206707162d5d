"""`read`: from paths and options to one data set."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kmbackend.dataset import Dataset, Reading
from kmbackend.errors import InputError
from kmbackend.io import archives, arrays, documents, foreign, frames, pairs, vectors
from kmbackend.io.file import File, NoRowsError, PathLike
from kmbackend.io.folders import files_of
from kmbackend.io.formats import ALIASES, FORMATS, SAMPLE_LINES, detect
from kmbackend.io.joining import joined
from kmbackend.io.labels import ids_in, labels_in, with_classes, with_ids
from kmbackend.io.tables.opening import OPENERS
from kmbackend.io.tables.roles import doubts, to_dataset
from kmbackend.io.transposing import transposed
from kmbackend.numerics.sparsity import is_sparse

_READERS: dict[str, Callable[[File], Dataset]] = {
    "npy": arrays.read_npy,
    "fvecs": arrays.read_vecs,
    "mtx": arrays.read_matrix_market,
    "word-vectors": vectors.read_word_vectors,
    "word2vec-binary": vectors.read_word2vec_binary,
    "numbers": vectors.read_numbers,
    "svmlight": pairs.read_svmlight,
    "cluto": pairs.read_cluto,
    "counts": pairs.read_counts,
    "lines": documents.read_lines,
}
_ARCHIVES = {"npz": archives.read_npz, "hdf5": archives.read_hdf5, "safetensors": archives.read_safetensors}
_ROW_A_FILE = {"documents": documents.read_documents, "vector-files": documents.read_vector_files}
LONGEST_VECTOR = 1 << 14
"""Files of more numbers than this, in one column, are parts of that column and not a vector each."""
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def sample_path(name: str) -> Path:
    """A bundled sample: ``"words"`` or ``"tickets.csv"``."""
    package = Path(__file__).parents[1]
    return (package if (package / "data").is_dir() else package.parent) / "data" / name


def read(
    paths: PathLike | Sequence[PathLike] | None = (),
    *,
    format: str | None = None,
    encoding: str | None = None,
    labels: PathLike | None = None,
    ids: PathLike | None = None,
    terms: PathLike | None = None,
    first_id: int | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    transpose: bool | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    like: Reading | None = None,
    memory: int | str | None = None,
) -> Dataset:
    """Read files, folders or ``"-"`` (standard input) as one data set. With no paths, read the bundled words.

    Whatever is not given is inferred, and `Dataset.description` says how. `labels`, `ids` and `terms` are files with
    the class of each row, the id of each row and the name of each column; `label_column` and `id_column` then refer
    to those files, and `first_id` is the id of the first term. A column goes by its name, or its number from 1.
    `like` is the `reading` of a model or another data set, whose columns and options are used where none are given.
    Shards and Parquet files that do not fit in `memory` (such as ``"2GB"``; by default half of what is free) stay on
    disk, to be streamed.
    """
    like = like or Reading()
    asked = _checked(
        Reading(
            format=format and ALIASES.get(format.lower(), format.lower()),
            encoding=encoding or like.encoding,
            header=header,
            delimiter=delimiter and _DELIMITER_NAMES.get(delimiter.lower(), delimiter),
            decimal=decimal,
            sheet=sheet,
            id_column=None if ids else id_column,
            label_column=None if labels else label_column,
            text_columns=_names(text_column),
            columns=_names(columns),
            exclude=_names(exclude),
            transpose=like.transpose if transpose is None else transpose,
        )
    )
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
    dataset = _read_paths(given, asked, like, memory) if given else _read_bundled_words(asked)
    if ids:
        dataset = _read_ids(dataset, File(ids, asked.encoding), id_column)
    if labels:
        dataset = _read_classes(dataset, File(labels, asked.encoding), label_column, id_column)
    if terms:
        dataset = _read_terms(dataset, File(terms, asked.encoding), first_id)
    return dataset


def read_frame(
    data: Any,
    *,
    label_column: str | None = None,
    id_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    transpose: bool | None = None,
    like: Reading | None = None,
) -> Dataset:
    """Read a pandas, Polars or Arrow frame, a Series or a list of strings, as `read` would a file of it.

    Every row keeps its place. A pandas index other than 0, 1, 2... can give the ids, and is never clustered.
    """
    like = like or Reading()
    asked = Reading(
        id_column=id_column,
        label_column=label_column,
        text_columns=_names(text_column),
        columns=_names(columns),
        exclude=_names(exclude),
        transpose=like.transpose if transpose is None else transpose,
    )
    dataset = replace(frames.frame_dataset(data, asked, like), name=frames.ORIGIN.name)
    return transposed(dataset) if asked.transpose else dataset


def _names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, () if names is None else names))


def _checked(asked: Reading) -> Reading:
    if asked.format and asked.format not in FORMATS:
        raise InputError(f"--format {asked.format} is not one of {', '.join(FORMATS)}")
    if asked.delimiter and (len(asked.delimiter) != 1 or asked.delimiter in '"\r\n'):
        raise InputError(f"--delimiter must be one character, 'tab' or 'space', not {asked.delimiter!r}")
    if asked.decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {asked.decimal!r}")
    return asked


def _read_bundled_words(asked: Reading) -> Dataset:
    if replace(asked, encoding=None) != Reading():
        raise InputError("options for reading a file were given, but no file")
    words = _read_paths([sample_path("words")], Reading(format="word-vectors"), Reading())
    return replace(words, name="the bundled words", remarks=("model-labelled classes",))


def _read_paths(paths: list[PathLike], asked: Reading, like: Reading, memory: int | str | None = None) -> Dataset:
    found = [files_of(path, asked.encoding) for path in paths]
    files = [file for own, _ in found for file in own]
    root = found[0][1] if len(found) == 1 else None
    if root:
        name = str(root)
    elif len(files) == 1:
        name = files[0].name
    else:
        name = f"{files[0].name} and {len(files) - 1} more"

    format = asked.format or _row_a_file(files, bool(root), asked, like)
    if format in _ROW_A_FILE:
        dataset = replace(_ROW_A_FILE[format](files, root), reading=replace(asked, format=format))
        _refuse_column_options(files[0], dataset.reading)
    else:
        dataset = joined(_read_files(files, asked, like), memory)
    if asked.transpose:
        return transposed(replace(dataset, name=name))
    if isinstance(dataset.rows, np.ndarray) and (dataset.kind == "table" or dataset.reading.format == "numbers"):
        remarks = doubts(dataset.rows, dataset.columns, roles_fixed=like != Reading())
        dataset = replace(dataset, remarks=(*dataset.remarks, *remarks))
    return replace(dataset, name=name)


def _read_files(files: list[File], asked: Reading, like: Reading) -> Iterator[tuple[File, Dataset]]:
    """Each file that has rows. Later files are read as the first was, so tables are matched by column name."""
    first: Reading | None = None
    for file in files:
        try:
            dataset = _read_file(file, asked, first or like)
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)  # they hold what filled the memory
            raise MemoryError(f"reading {file.name}: {str(error) or 'its rows do not fit'}") from None
        except NoRowsError:
            if first is None and file is files[-1]:
                raise
            continue
        first = first or dataset.reading
        yield file, dataset


def _row_a_file(files: list[File], in_folder: bool, asked: Reading, like: Reading) -> str | None:
    """The format in which each file is one row, if most files are plain text or all are lone vectors."""
    several = len(files) > 1
    if like.format in ("documents", "lines") and not in_folder and several:
        return "documents" if like.format == "documents" else None
    if not several and not in_folder and like.format not in _ROW_A_FILE:
        return None
    spread = files[:: len(files) // 9 + 1]
    formats = [detect(file, asked, like) for file in spread]
    texts = [file for file, format in zip(spread, formats, strict=True) if format == "lines"]
    n_texts = sum(like.format == "documents" or not foreign.not_words(_opening(file)) for file in texts)
    # Data under a suffix of its own, beside a note or two, is not one more document.
    has_data = not {file.suffix for file in spread} <= {file.suffix for file in texts}
    if n_texts >= (0.75 if has_data else 0.5) * len(spread):
        return "documents"
    may_be_vectors = like.format == "vector-files" or (several and like.format not in ("npy", "numbers"))
    return "vector-files" if may_be_vectors and all(map(_is_lone_vector, spread, formats)) else None


def _opening(file: File) -> str:
    return "".join(file.lines(SAMPLE_LINES))


def _is_lone_vector(file: File, format: str) -> bool:
    if format == "npy":
        shape = arrays.load_npy(file).shape
        return bool(shape) and shape[:-1] in ((), (1,)) and 1 < shape[-1] <= LONGEST_VECTOR
    if format != "numbers" or len(file.lines(1)[0].split()) != 1:
        return False
    return 1 < len(file.lines(LONGEST_VECTOR + 1)) <= LONGEST_VECTOR


def _read_file(file: File, asked: Reading, like: Reading) -> Dataset:
    if not file.bytes(1 << 16).removeprefix(b"\xef\xbb\xbf").strip():
        raise file.error("there are no rows")
    format = asked.format or detect(file, asked, like)
    is_guess = format == "lines" and not asked.format and like.format != "lines"
    if is_guess and (cause := foreign.not_prose(_opening(file), file.suffix)):
        raise file.error(cause)
    if format == "numbers" and (asked.names_columns or asked.header):
        format = "csv"
        asked = replace(asked, delimiter=" ")
    if format == like.format:
        unset = [key for key in ("header", "delimiter", "decimal", "sheet") if getattr(asked, key) is None]
        asked = replace(asked, **{key: getattr(like, key) for key in unset})
    asked = replace(asked, format=format, suffix=file.suffix)
    if format in OPENERS:
        return to_dataset(OPENERS[format](file, asked, like), asked, like)
    _refuse_column_options(file, asked)
    if format in _ARCHIVES:
        return replace(_ARCHIVES[format](file, asked.sheet), reading=asked)
    dataset = replace(_READERS[format](file), reading=asked)
    beside = Path(f"{file.path}.clabel")
    if format == "cluto" and beside.is_file():
        return _read_terms(dataset, File(beside, asked.encoding))
    return dataset


def _refuse_column_options(file: File, asked: Reading) -> None:
    given = {
        "--id-column": asked.id_column,
        "--label-column": asked.label_column,
        "--text-column": asked.text_columns,
        "--columns": asked.columns,
        "--exclude": asked.exclude,
    }
    for option in filter(given.get, given):
        raise file.error(f"{option} needs a table, but the format is {asked.format}; see --labels, --ids and --format")


def _read_ids(dataset: Dataset, file: File, column: str | None) -> Dataset:
    ids = ids_in(file, Reading(id_column=column))
    if len(ids) != len(dataset):
        raise InputError(f"{file.name} has {len(ids)} ids, but {dataset.name} has {len(dataset)} rows")
    return with_ids(dataset, ids, f"ids from {file.name}")


def _read_classes(dataset: Dataset, file: File, column: str | None, id_column: str | None) -> Dataset:
    labels = labels_in(file, Reading(label_column=column), Reading(id_column=id_column or dataset.reading.id_column))
    classes = labels.aligned(dataset.ids, len(dataset), dataset.name)
    how = ""
    if labels.ids is not None:
        how = ", in its order" if classes is labels.values else ", joined by id"
    return with_classes(dataset, classes, f"classes from {file.name}{how}")


def _read_terms(dataset: Dataset, file: File, first_id: int | None = None) -> Dataset:
    """The first line names the first column. A vocabulary may go on past the last column in use."""
    if dataset.kind == "text":
        raise file.error("--terms names the columns of a matrix, but raw text brings its own terms")
    names = [line.strip() for line in file.text().rstrip().split("\n")]
    width = dataset.rows.shape[1]
    how = ""
    if dataset.reading.format in ("counts", "svmlight") and not dataset.reading.transpose:
        first_id = _first_id(dataset, file, len(names), first_id)
        names = names[dataset.first_column - first_id :]
        how = f", the first for id {first_id} (--first-id)"
    if len(names) < width or (len(names) > width and not is_sparse(dataset.rows)):
        raise file.error(f"there are {len(names)} terms, but the rows have {width} columns")
    return replace(dataset, columns=names[:width], remarks=(*dataset.remarks, f"terms from {file.name}{how}"))


def _first_id(dataset: Dataset, file: File, n_terms: int, given: int | None) -> int:
    """The id that the first term has. A file that never uses the id 0 may count from 0 all the same."""
    if given is not None:
        if not 0 <= given <= dataset.first_column:
            raise InputError(f"--first-id must be 0{' or 1' if dataset.first_column else ', since the id 0 is in use'}")
        return given
    spare = n_terms - dataset.rows.shape[1]
    # One spare term is just what counting from 0 would leave. scikit-learn writes svmlight from 0, and LIBSVM from 1.
    if dataset.first_column and (spare == 1 or (spare > 1 and dataset.reading.format == "svmlight")):
        raise file.error(
            f"there are {n_terms:,} terms, and the ids in {dataset.name} lie between 1 and {n_terms - spare:,}, "
            "so they could count from 0 or from 1; give --first-id 0 or --first-id 1"
        )
    return dataset.first_column
