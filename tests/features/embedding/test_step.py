import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import kmbackend as kmb


@pytest.fixture
def fitted(toy, texts, run):
    toy()
    pd.DataFrame({"text": [*texts, " "], "id": range(61)}).to_csv("texts.csv", index=False)
    return json.loads(run("fit texts.csv --k 3 --embed-model toy --out out --json").stdout)


def predicted(run, options=""):
    return json.loads(run(f"predict out texts.csv --json {options}").stdout)["labels"]


def test_clusters_of_embeddings_are_explained_with_words_and_predicted_from_text(fitted, run, tmp_path):
    labels = pd.read_csv("out/labels.csv")["cluster"].tolist()
    assert adjusted_rand_score(np.arange(60) % 3, labels[:60]) == 1
    assert labels[60] == -1
    assert {feature["name"] for feature in fitted["clusters"][labels[0]]["features"]} == {"cat", "dog", "horse"}
    assert (fitted["n_features"], fitted["chosen"]["metric"]) == (8, "cosine")
    assert predicted(run) == labels
    assert str(tmp_path) not in json.dumps(fitted) + Path("out/report.html").read_text()


def test_a_run_from_the_cache_writes_the_same_files(fitted, run):
    again = run("fit texts.csv --k 3 --embed-model toy --out again --json")
    assert "61 of 61 embeddings came from the cache" in again.stderr
    assert json.loads(again.stdout) == fitted
    assert Path("again/model.kmb").read_bytes() == Path("out/model.kmb").read_bytes()


def test_predict_takes_a_copy_of_the_embedder_and_refuses_any_other(fitted, toy, run):
    labels = predicted(run)
    shutil.move("toy", "moved")
    assert "--embed-model" in run("predict out texts.csv", 2).stderr
    assert predicted(run, "--embed-model moved") == labels
    toy(seed=1)
    assert "its files have changed" in run("predict out texts.csv", 2).stderr
    toy("other", seed=1)
    assert "other is another" in run("predict out texts.csv --embed-model other", 2).stderr


def test_the_model_does_not_name_the_home_folder(toy, texts, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    result = kmb.cluster(texts, 3, embed_model=toy().folder)
    kmb.io.save_model(result.model, "model.kmb")
    assert tmp_path.name.encode() not in Path("model.kmb").read_bytes()
    monkeypatch.chdir("toy")
    assert kmb.apply_model("../model.kmb", texts).labels.tolist() == result.labels.tolist()


@pytest.mark.parametrize(
    ("text", "told"), [("моя карта не пришла", True), ("カードが届かない", True), ("my café card", False)]
)
def test_text_that_the_default_model_cannot_read_gets_a_note(default_model, text, told):
    notes = kmb.cluster([text, "where is my PIN"], 1, embed=True).notes
    assert any("reads only English" in note for note in notes) == told


def test_options_that_do_not_go_with_it(fitted, run):
    np.save("numbers.npy", np.eye(8))
    assert "holds numbers" in run("predict out numbers.npy", 2).stderr
    assert "--embed is for raw text" in run("fit numbers.npy --k 2 --embed-model toy", 2).stderr
    assert "--idf" in run("fit texts.csv --k 2 --embed-model toy --idf", 2).stderr
    run("fit texts.csv --k 3 --out terms")
    assert "this was not" in run("predict terms texts.csv --embed-model toy", 2).stderr


@pytest.mark.parametrize("options", [{}, {"svd": 4}])
def test_in_a_notebook(toy, texts, options):
    result = kmb.cluster(pd.Series(texts), 3, embed_model=toy().folder, **options)
    assert adjusted_rand_score(np.arange(60) % 3, result.labels) == 1
    assert set(result.clusters["terms"][result.labels[2]].split(", ")) == {"paris", "rome", "oslo"}
    assert result.predict(["oslo", "dog"]).tolist() == result.labels[[2, 0]].tolist()
    model = pickle.loads(pickle.dumps(result.model))
    assert kmb.apply_model(model, texts).labels.tolist() == result.labels.tolist()


def test_long_texts_are_counted_with_the_cache_as_without(toy):
    model = toy(files={"sentence_bert_config.json": {"max_seq_length": 4}})
    for _ in range(2):
        notes = kmb.cluster(["cat dog", "rome rome rome", "rome rome rome"], 2, embed_model=model.folder).notes
        assert any(note.startswith("2 of 3 texts are longer than the model's 4 tokens") for note in notes)


@pytest.mark.parametrize("missing", ["onnxruntime", "tokenizers"])
def test_a_missing_extra_is_named(toy, texts, monkeypatch, missing):
    folder = toy().folder
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(kmb.InputError, match=f"pip install [a-z_ ]*{missing}"):
        kmb.cluster(texts, 3, embed_model=folder)


def test_without_the_option_none_of_its_libraries_is_even_imported(texts):
    code = f"import sys, kmbackend; kmbackend.cluster({texts}, 3); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sklearn" in imported
    assert not {"huggingface_hub", "onnxruntime", "tokenizers"} & set(imported)


def test_the_default_model_finds_the_intents_of_banking77(default_model, datasets):
    messages = pd.read_csv(datasets / "text/banking77.csv").tail(3080)
    result = kmb.cluster(messages["text"], 77, embed=True)
    assert normalized_mutual_info_score(messages["label"], result.labels) > 0.79  # seeds give 0.80 to 0.81
    assert result.model.preprocessing.first.revision == default_model.revision
