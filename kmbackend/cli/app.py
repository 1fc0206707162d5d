"""The commands and their arguments. Each imports its work when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from kmbackend.cli.command import command
from kmbackend.errors import InputError
from kmbackend.pipeline import flags
from kmbackend.pipeline.flags import Clustering, Output, Preparing, Reading, Running, parse_ks
from kmbackend.version import __version__

FILES = "Files, folders, or - for standard input."

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"kmb {__version__}")
        raise typer.Exit


@app.callback()
def kmb(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fast, exact k-means for embeddings, tables and text.

    \b
      kmb sweep                                try it on the bundled words
      kmb sweep vectors.npy --k 2:20 --out results
      kmb fit tickets.csv --text-column body --k 8 --out topics
      kmb predict topics/model.kmb new.csv
    """


@command(app)
def sweep(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILES", help=f"{FILES} None: the bundled words.")
    ] = None,
    k: Annotated[
        str | None,
        flags.clustering(
            "KS",
            "7, 1:10 (inclusive), 3:21:2 or 2,4,8. Default: auto, which is 1:10 and on while there is more to find.",
            "--k",
            "-k",
        ),
    ] = None,
    choose_by: Annotated[
        str | None,
        flags.clustering(
            "SCORE",
            "Choose k by one score, such as silhouette or nmi, or by auto, the rule that needs no classes. "
            "Default: f1 with classes, else auto.",
        ),
    ] = None,
    *,
    clustering: Clustering,
    output: Output,
    reading: Reading,
    preparing: Preparing,
    running: Running,
) -> None:
    """Cluster for many values of k, and suggest one."""
    ks = None if k is None or k == "auto" else parse_ks(k)
    from kmbackend.cli.clustering import cluster
    from kmbackend.pipeline.clustering import Request

    cluster(Request(files or [], ks, choose_by, clustering, output, reading, preparing, running))


@command(app)
def fit(
    files: Annotated[list[Path], typer.Argument(metavar="FILES", help=FILES)],
    *,
    k: Annotated[
        str | None, flags.clustering("N", "The number of clusters. Needed unless --init is a model.", "--k", "-k")
    ] = None,
    clustering: Clustering,
    output: Output,
    reading: Reading,
    preparing: Preparing,
    running: Running,
) -> None:
    """Cluster for one k, and explain the clusters."""
    ks = None if k is None else parse_ks(k)
    if ks and sum(map(len, ks)) > 1:
        raise InputError(f"kmb fit takes one k; to try several, run kmb sweep --k {k}")
    from kmbackend.cli.clustering import cluster
    from kmbackend.pipeline.clustering import Request

    request = Request(files, ks, None, clustering, output, reading, preparing, running)
    if ks is None and not request.refits:
        raise InputError("kmb fit needs --k, or a model for --init; to find k, run kmb sweep")
    cluster(request)


@command(app)
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.kmb, or the folder that holds it.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILES", help="New rows, laid out like the training rows.")],
    out: Annotated[
        Path | None,
        flags.output("PATH", "A folder, or a .csv or .parquet file for the labels. Default: stdout.", "--out", "-o"),
    ] = None,
    parquet: flags.Parquet = False,
    json: flags.Json = False,
    names: flags.Names = None,
    embed: Annotated[
        bool, flags.preparing(None, "Download the model's embedding model, if it is not here.", "--embed")
    ] = False,
    embed_model: Annotated[
        str | None, flags.preparing("NAME|FOLDER", "A copy of the model's embedding model. Any other is refused.")
    ] = None,
    *,
    reading: Reading,
    running: Running,
) -> None:
    """Assign new rows to a saved model's clusters."""
    from kmbackend.cli.predicting import predict

    predict(model, files, Output(out, parquet, json, names), reading, Preparing(embed, embed_model), running)


@command(app)
def score(
    predicted: Annotated[Path, typer.Argument(metavar="PREDICTED", help="A labels.csv, or one cluster a line.")],
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="A table with classes, or one class a line.")],
    cluster_column: Annotated[str | None, flags.reading("COLUMN", "The column of PREDICTED to score.")] = None,
    label_column: Annotated[str | None, flags.reading("COLUMN", "The column of TRUTH with the classes.")] = None,
    id_column: Annotated[str | None, flags.reading("COLUMN", "The column of TRUTH with the ids.")] = None,
    encoding: flags.Encoding = None,
    json: flags.Json = False,
) -> None:
    """Score clusters against known classes.

    Rows are joined by id when both files have ids, and else by position.
    """
    from kmbackend.cli.scoring import score
    from kmbackend.io import read_labels

    found = read_labels(predicted, column=cluster_column, encoding=encoding)
    score(found, read_labels(truth, column=label_column, id_column=id_column, encoding=encoding, truth=True), json)


@command(app)
def devices(json: flags.Json = False) -> None:
    """List the CPU and GPUs, and say what is missing."""
    from kmbackend.cli.hardware import show_devices

    show_devices(json)
