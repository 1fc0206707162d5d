import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from kmbackend.errors import InputError
from kmbackend.features.embedding.encoder import open_encoder
from kmbackend.features.embedding.files import find_model, unshown

POOLING = "1_Pooling/config.json"
PROMPTS = "config_sentence_transformers.json"


def encode(model, texts, n_threads=1):
    return open_encoder(find_model(str(model.folder), None, False, unshown)).encode(texts, n_threads)[0]


def assert_direction(vector, expected):
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({}, lambda tokens: tokens.sum(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode_max_tokens": True}, lambda tokens: tokens.max(axis=0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda tokens: tokens.sum(axis=0)),
        ({"pooling_mode_weightedmean_tokens": True}, lambda tokens: [1, 2, 3, 4] @ tokens),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[3]),
    ],
)
def test_tokens_are_pooled_as_the_model_says(toy, config, pool):
    model = toy(files={POOLING: config})
    assert_direction(encode(model, ["plum plum plum", "cat rome"])[1], pool(model.tokens("cat rome")))


def test_a_graph_may_pool_for_itself(toy):
    model = toy(output="sentence_embedding", files={"modules.json": [{"type": "models.Dense", "path": "2_Dense"}]})
    assert_direction(encode(model, ["cat rome"])[0], model.tokens("cat rome").min(axis=0))


@pytest.mark.parametrize(
    ("config", "seen"),
    [
        ({"prompts": {"Clustering": "query ", "document": "dog "}}, "query cat"),
        ({"prompts": {"q": "query ", "document": "dog "}, "default_prompt_name": "q"}, "query cat"),
        ({"prompts": {"query": "query ", "passage": "dog "}}, "dog cat"),
        ({"prompts": {"query": "query ", "document": ""}, "default_prompt_name": None}, "cat"),
    ],
)
def test_the_prefix_is_the_models_own(toy, config, seen):
    model = toy(files={PROMPTS: config})
    assert_direction(encode(model, ["cat"])[0], model.tokens(seen).sum(axis=0))


def test_a_prefix_may_be_left_out_of_the_pooling(toy):
    model = toy(files={PROMPTS: {"prompts": {"clustering": "query "}}, POOLING: {"include_prompt": False}})
    assert_direction(encode(model, ["cat"])[0], model.tokens("cat")[1:].sum(axis=0))


def test_a_long_text_is_the_mean_of_equal_windows_that_each_have_the_prefix(toy):
    settings = {"max_seq_length": 7, "do_lower_case": True}
    model = toy(files={"sentence_bert_config.json": settings, PROMPTS: {"prompts": {"clustering": "query "}}})
    parts = ["cat dog horse", "apple pear plum", "paris rome oslo"]
    expected = normalize([model.tokens(f"query {part}").sum(axis=0) for part in parts]).sum(axis=0)
    assert_direction(encode(model, [" ".join(parts).upper()])[0], expected)


def test_an_empty_text_is_zeros(toy):
    assert np.linalg.norm(encode(toy(), ["", "cat", " \n"]), axis=1) == pytest.approx([0, 1, 0])
    assert not encode(toy("other"), [""]).any()


@pytest.mark.parametrize("quantized", [False, True])
def test_a_vector_depends_on_no_other_text_and_not_on_the_threads(toy, texts, quantized):
    model = toy(quantized=quantized)
    np.testing.assert_array_equal(encode(model, texts, 3), [encode(model, [text])[0] for text in texts])


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"files": {"modules.json": [{"type": "models.Dense", "path": "2_Dense"}]}}, "lacks the layers .* Dense"),
        ({"files": {POOLING: {"pooling_mode": ["cls", "mean"]}}}, "its pooling is cls and mean"),
        ({"files": {"sentence_bert_config.json": {"max_seq_length": 2}}}, "no room for text"),
        ({"files": {"onnx/model.onnx": "not a graph"}}, "model.onnx"),
        ({"files": {"tokenizer.json": {}}}, ""),
        ({"output": "logits"}, "gives logits"),
    ],
)
def test_a_model_that_cannot_be_used_rightly_is_refused(toy, how, cause):
    with pytest.raises(InputError, match=f"cannot use the embedding model .*toy: .*{cause}"):
        encode(toy(**how), ["cat"])


def test_onnx_runtime_is_imported_with_its_telemetry_off(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.environ['ORT_DISABLE_TELEMETRY'])")
    code = "from kmbackend.features.embedding.libraries import library; library('onnxruntime')"
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == "1"


def test_the_default_model_agrees_with_fastembed(default_model):
    """The similarities are those that fastembed 0.10 gives with the full-precision graph."""
    texts = ["My card has not arrived.", "I am still waiting for my bank card", "The match ended in a draw."]
    encoder = open_encoder(default_model)
    vectors = encoder.encode(texts, 2)[0]
    np.testing.assert_allclose((vectors @ vectors.T)[[0, 0, 1], [1, 2, 2]], [0.676, 0.064, 0.026], atol=0.04)
    np.testing.assert_array_equal(encoder.encode([texts[0].replace("card", "horse"), texts[0]], 1)[0][1], vectors[0])
