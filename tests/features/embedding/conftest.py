import json
import os

import numpy as np
import pytest
from typer.testing import CliRunner

from kmbackend.cli.app import app
from kmbackend.errors import InputError
from kmbackend.features.embedding.files import find_model, unshown
from kmbackend.features.embedding.step import DEFAULT_MODEL

TOPICS = (("cat", "dog", "horse"), ("apple", "pear", "plum"), ("paris", "rome", "oslo"))
VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "query", *(word for topic in TOPICS for word in topic)]


class Toy:
    """An embedding model in a folder. A token's vector is its row of `table`, and words of one topic lie close."""

    def __init__(self, folder, seed=0, quantized=False, output="last_hidden_state", files=None):
        onnx = pytest.importorskip("onnx", reason="it comes with the extra `test`")
        tokenizers = pytest.importorskip("tokenizers", reason="it comes with the extra `embed`")
        self.folder = folder
        self.table = np.random.default_rng(seed).normal(0, 0.2, (len(VOCABULARY), 8)).astype(np.float32)
        self.table[4:] += np.repeat(np.eye(3, 8) * [[2], [3], [5]], 3, axis=0)
        (folder / "onnx").mkdir(parents=True)

        make = onnx.helper
        nodes = [make.make_node("Gather", ["table", "input_ids"], ["tokens"])]
        if quantized:
            nodes.append(make.make_node("DynamicQuantizeLinear", ["tokens"], ["bytes", "scale", "zero"]))
            nodes.append(make.make_node("DequantizeLinear", ["bytes", "scale", "zero"], [output]))
        elif output == "sentence_embedding":
            nodes.append(make.make_node("ReduceMin", ["tokens"], [output], axes=[1], keepdims=0))
        else:
            nodes.append(make.make_node("Identity", ["tokens"], [output]))
        inputs = [
            make.make_tensor_value_info(n, onnx.TensorProto.INT64, ["b", "t"]) for n in ("input_ids", "attention_mask")
        ]
        outputs = [make.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)]
        graph = make.make_graph(nodes, "toy", inputs, outputs, [onnx.numpy_helper.from_array(self.table, "table")])
        model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8)
        onnx.save(model, folder / "onnx/model.onnx")

        ids = {word: i for i, word in enumerate(VOCABULARY)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "[UNK]"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        marks = {"post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}}
        (folder / "tokenizer.json").write_text(json.dumps(json.loads(tokenizer.to_str()) | marks))
        for name, content in (files or {}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))

    def tokens(self, text):
        return self.table[[VOCABULARY.index(word) for word in f"[CLS] {text} [SEP]".split()]].astype(np.float64)


@pytest.fixture(autouse=True)
def cache_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KMB_EMBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("kmbackend.report.folder.DPI", 20)
    return tmp_path / "cache/embeddings.sqlite"


@pytest.fixture
def toy(tmp_path):
    return lambda name="toy", **how: Toy(tmp_path / name, **how)


@pytest.fixture
def texts():
    """Text i is on topic i mod 3."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(TOPICS[i % 3], 2 + i % 5)) for i in range(60)]


@pytest.fixture
def run():
    def run(command, status=0):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def default_model():
    """With KMB_TEST_EMBED=1 it is downloaded, and its absence is a failure."""
    required = os.environ.get("KMB_TEST_EMBED") == "1"
    try:
        return find_model(DEFAULT_MODEL, None, required, unshown)
    except InputError:
        if required:
            raise
        pytest.skip(f"{DEFAULT_MODEL} is not on this machine; KMB_TEST_EMBED=1 downloads it")
