"""The options of the commands, in the groups that the help shows. Each is also a keyword of `kmbackend.cluster`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from kmbackend.errors import InputError
from kmbackend.numerics.metrics import METRICS


@dataclass(frozen=True)
class Flag:
    """What the help says of an option, and the values that it allows."""

    section: str
    metavar: str | None
    help: str
    names: tuple[str, ...] = ()  # by default, the field's
    choices: tuple[str, ...] = ()
    min: int | None = None
    auto: bool = False  # whether "auto" may stand for None, as it does in the record of a run's options


def _section(title: str) -> Any:
    def option(metavar: str | None, help: str, *names: str, **allowed: Any) -> Flag:
        return Flag(title, metavar, help, names, **allowed)

    return option


clustering, reading, preparing, running, output = map(
    _section, ("Clustering", "Reading", "Preparing", "Running", "Output")
)

Json = Annotated[bool, output(None, "Print one JSON object, and nothing else, on stdout.", "--json")]
Parquet = Annotated[bool, output(None, "With --out, also write labels.parquet.", "--parquet")]
Names = Annotated[Path | None, output("FILE", "An edited clusters.csv, whose names the clusters get.")]
Encoding = Annotated[str | None, reading("NAME", "The text encoding, if not UTF-8.")]


@dataclass(frozen=True)
class Clustering:
    metric: Annotated[
        list[str] | None,
        clustering(
            "NAME",
            f"{', '.join(METRICS)}. Repeat it to compare. Default: cosine for term counts and text, else euclidean.",
            "--metric",
            "-m",
            choices=tuple(METRICS),
        ),
    ] = None
    normalize: Annotated[
        str, clustering("no|yes|both", "Scale rows to unit length first.", choices=("no", "yes", "both"))
    ] = "no"
    center: Annotated[
        str,
        clustering(
            "auto|mean|median", "auto is the median for manhattan, else the mean.", choices=("auto", "mean", "median")
        ),
    ] = "auto"
    init: Annotated[
        str,
        clustering(
            "NAME|FILE",
            "k-means++, random, a file of starting rows, or a model.kmb, whose clusters keep their numbers and names.",
        ),
    ] = "k-means++"
    restarts: Annotated[
        int | None,
        clustering("N", "Starts for each k. Default: auto, which is 10, or fewer above k=16.", min=1, auto=True),
    ] = None
    passes: Annotated[
        float | None,
        clustering("N", "The search's budget, in passes over the rows. Default: auto, to suit the input.", auto=True),
    ] = None
    refine: Annotated[
        bool | None,
        clustering(None, "Search for better centres than Lloyd's loop finds. Default: on, unless --init is a file."),
    ] = None
    select: Annotated[
        str,
        clustering("objective|f1", "What picks each k's restart; f1 uses the classes.", choices=("objective", "f1")),
    ] = "objective"
    max_iter: Annotated[int, clustering("N", "The most iterations of a run.", min=1)] = 300
    tol: Annotated[float, clustering("X", "Stop when centres move less; 0 waits for no change.", min=0)] = 1e-4
    seed: Annotated[int, clustering("N", "The same seed gives the same result.", min=0)] = 0
    sample: Annotated[int | None, clustering("N", "Fit on N rows, then label and score them all.", min=1)] = None


@dataclass(frozen=True)
class Reading:
    """The keyword arguments of `io.read`."""

    labels: Annotated[Path | None, reading("FILE", "Each row's class, to score the clusters against.")] = None
    ids: Annotated[Path | None, reading("FILE", "Each row's id.")] = None
    terms: Annotated[Path | None, reading("FILE", "The name of each term or column, one a line.")] = None
    first_id: Annotated[int | None, reading("0|1", "The id that the first of --terms has.")] = None
    label_column: Annotated[str | None, reading("COLUMN", "The classes, by name or number from 1.")] = None
    id_column: Annotated[str | None, reading("COLUMN", "The ids.")] = None
    text_column: Annotated[list[str] | None, reading("COLUMN", "The text to cluster. Repeat it to join several.")] = (
        None
    )
    columns: Annotated[list[str] | None, reading("A,B,...", "The numeric columns to cluster.")] = None
    exclude: Annotated[list[str] | None, reading("A,B,...", "Columns to leave out.")] = None
    transpose: Annotated[bool | None, reading(None, "Cluster the columns, not the rows.", "--transpose")] = None
    format: Annotated[
        str | None,
        reading(
            "NAME",
            "csv, excel, parquet, arrow, arff, jsonl, npy, npz, hdf5, safetensors, fvecs, mtx, word-vectors, "
            "word2vec-binary, svmlight, cluto, counts, numbers, lines, documents or vector-files. Default: inferred.",
        ),
    ] = None
    encoding: Encoding = None
    header: Annotated[bool | None, reading(None, "Whether a table's first row names its columns.")] = None
    delimiter: Annotated[str | None, reading("CHAR", "What parts a table's columns; also tab or space.")] = None
    decimal: Annotated[str | None, reading("CHAR", "The decimal mark: a point or a comma.")] = None
    sheet: Annotated[
        str | None, reading("NAME", "The sheet of a workbook, or the array in HDF5, safetensors or .npz.")
    ] = None

    @property
    def side_files(self) -> list[Path]:
        return [path for path in (self.labels, self.ids, self.terms) if path]


@dataclass(frozen=True)
class Preparing:
    embed: Annotated[
        bool, preparing(None, "Cluster text by its meaning. The first use downloads a model.", "--embed")
    ] = False
    embed_model: Annotated[
        str | None,
        preparing("NAME|FOLDER", "Embed with this ONNX model, from the Hugging Face hub or a folder."),
    ] = None
    idf: Annotated[bool | None, preparing(None, "IDF and unit rows. Default: on for term counts and text.")] = None
    scale: Annotated[
        bool | None, preparing(None, "Give each column unit variance. Default: on for a table with mixed units.")
    ] = None
    svd: Annotated[int | None, preparing("N", "Reduce to N dimensions first; try 100 for text.", min=1)] = None
    stop_words: Annotated[Path | None, preparing("FILE", "More words to leave out of text.")] = None
    english_stop_words: Annotated[bool, preparing(None, "Leave out common English words.")] = True
    min_df: Annotated[float | None, preparing("X", "Drop terms in fewer documents: a count or a share.")] = None
    max_df: Annotated[float, preparing("X", "Drop terms in more documents: a share or a count.")] = 1.0
    ngrams: Annotated[int, preparing("N", "The most words in one term.")] = 1
    sublinear_tf: Annotated[bool, preparing(None, "Count a term that occurs c times as 1 + ln c.")] = True

    @property
    def embeds(self) -> bool:
        return self.embed or self.embed_model is not None


TEXT_OPTIONS = ("stop_words", "english_stop_words", "min_df", "max_df", "ngrams", "sublinear_tf")


@dataclass(frozen=True)
class Running:
    device: Annotated[str, running("NAME", "auto, cpu, gpu, cuda, cuda:N or a plug-in: see kmb devices.")] = "auto"
    threads: Annotated[int | None, running("N", "CPU threads. Default: all cores.", min=1)] = None
    memory: Annotated[str | None, running("SIZE", "Stream data that needs more than this, such as 2GB.")] = None
    scheduler: Annotated[str | None, running("ADDRESS", "Work on this Dask cluster.")] = None
    workers: Annotated[int | None, running("N", "Work on a new local Dask cluster.", min=1)] = None

    @property
    def resources(self) -> dict[str, Any]:
        """The library's names for these."""
        return {"device": self.device, "n_threads": self.threads, "memory": self.memory}


@dataclass(frozen=True)
class Output:
    out: Annotated[
        Path | None,
        output("DIR", "Write the report, scores, labels, centres and model here.", "--out", "-o"),
    ] = None
    parquet: Parquet = False
    json: Json = False
    names: Names = None
    examples: Annotated[int, output("N", "Typical rows to show for each cluster.", min=0)] = 5
    top_terms: Annotated[int, output("N", "Telling terms or columns to show for each cluster.", min=0)] = 10


def changed(group: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those of a group's options that do not have their default, with their values."""
    return {name: getattr(group, name) for name in names if getattr(group, name) != getattr(type(group), name)}


def spelled(name: str, value: Any) -> str:
    """The flag that gives an option this value."""
    return ("--no-" if value is False else "--") + name.replace("_", "-")


def parse_ks(text: str) -> list[range]:
    """`7`, `1:10`, `3:21:2` or `2,4,8`, as ranges, so that an absurd one costs nothing."""
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?::\s*([0-9]{1,18})\s*(?::\s*([0-9]{1,18})\s*)?)?", part)
        if not match:
            raise InputError(f"--k must be like 7, 1:10, 3:21:2 or 2,4,8, not {text!r}")
        first = int(match[1])
        last = int(match[2] or match[1])
        step = int(match[3] or 1)
        if min(first, step) < 1:
            raise InputError(f"--k {text}: {'k' if first < 1 else 'the step'} must be 1 or more")
        if last < first:
            raise InputError(f"--k {text}: the range is empty; put the smaller number first")
        ranges.append(range(first, last + 1, step))
    return ranges
