"""Texts to sentence embeddings: ours without its cache, and fastembed on the same ONNX file."""

import os
from collections.abc import Callable
from functools import partial

from scripts.benchmark import inputs
from scripts.benchmark.rows import Row
from scripts.benchmark.task import Call, without_result

BATCH = 32  # a little quicker for fastembed than its default of 256


def contenders(row: Row, threads: int) -> dict[str, Callable[[], Call]]:
    return {"kmbackend": partial(kmbackend, row, threads), "fastembed": partial(fastembed, row, threads)}


def kmbackend(row: Row, threads: int) -> Call:
    from kmbackend.features.embedding.step import Embed, EmbedOptions

    os.environ["KMB_EMBED_CACHE"] = "off"
    return without_result(Embed.learn, inputs.texts(row.data)[: row.rows], EmbedOptions(n_threads=threads), [])


def fastembed(row: Row, threads: int) -> Call:
    """Its texts come in order of length, so that it pads little."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    from kmbackend.features.embedding.files import find_model, unshown
    from kmbackend.features.embedding.step import DEFAULT_MODEL

    files = find_model(DEFAULT_MODEL, None, True, unshown)
    graph = files.graph.relative_to(files.folder).as_posix()
    TextEmbedding.add_custom_model(DEFAULT_MODEL, PoolingType.MEAN, True, ModelSource(hf=DEFAULT_MODEL), 384, graph)
    model = TextEmbedding(DEFAULT_MODEL, threads=threads, specific_model_path=str(files.folder))
    texts = sorted(inputs.texts(row.data)[: row.rows], key=len)
    return without_result(lambda: list(model.embed(texts, batch_size=BATCH)))
