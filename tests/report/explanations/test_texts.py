import numpy as np
import pandas as pd
import pytest

import kmbackend as kmb
from kmbackend.report.explanations import texts as module

WORDS = (["cat", "dog", "horse"], ["apple", "pear", "plum"], ["paris", "rome", "oslo"])


@pytest.fixture
def table():
    """Row i is in group i mod 3, by its vector and by its words."""
    rng = np.random.default_rng(0)
    vectors = 9 * np.eye(3, 64)[np.arange(90) % 3] + rng.normal(size=(90, 64))
    body = [f"the {' and '.join(rng.permutation(WORDS[i % 3]))}" for i in range(90)]
    return pd.DataFrame({"embedding": list(vectors), "body": body})


def assert_explained(clusters, labels):
    for group, words in enumerate(WORDS):
        cluster = clusters[labels[group]]
        assert {feature.name for feature in cluster.features} == set(words)
        assert [member.row % 3 for member in cluster.members] == [group] * 5


def assert_clustered_by_vectors(result, table):
    X = np.stack(table["embedding"])
    assert np.array_equal(result.labels, kmb.cluster(X, 3).labels)
    assert_explained(result.findings.explanation, result.labels)
    assert "cat" in result.clusters["typical"][result.labels[0]]


def test_a_vector_column_is_explained_by_the_text_beside_it(table, tmp_path):
    result = kmb.cluster(table, 3, out=tmp_path)
    assert_clustered_by_vectors(result, table)
    assert pd.read_csv(tmp_path / "labels.csv")["text"].tolist() == table["body"].tolist()
    assert result.predict(table[["embedding"]]).tolist() == result.labels.tolist()


def test_so_are_many_columns_of_numbers_and_several_files(table, tmp_path):
    wide = pd.DataFrame(np.stack(table["embedding"])).add_prefix("e").assign(body=table["body"])
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    wide[:40].to_parquet(paths[0], index=False)
    wide[40:].to_parquet(paths[1], index=False)
    assert_clustered_by_vectors(kmb.cluster(paths, 3), table)


def test_the_columns_can_be_named_and_the_text_left_out(table):
    noisy = table.assign(footer=[f"sent from phone number {i % 3}00" for i in range(90)])
    assert_clustered_by_vectors(kmb.cluster(noisy, 3, columns="embedding", text_column="body"), table)
    assert not kmb.cluster(table, 3, exclude="body").findings.has_terms
    terms = kmb.cluster(table, 3, stop_words=["cat"]).clusters["terms"].sum()
    assert "dog" in terms
    assert "cat" not in terms


def test_terms_from_a_sample_and_a_series_with_a_gap_and_its_own_index(table, monkeypatch):
    monkeypatch.setattr(module, "SAMPLE", 10)
    X = np.stack(table["embedding"])
    run = kmb.sweep(X, [3])[3]
    texts = table["body"].set_axis(range(90, 0, -1))
    texts[5] = None
    assert_explained(kmb.explain(X, run, texts=texts), run.labels)
    with pytest.raises(kmb.InputError, match="texts has 2 entries for 90 rows"):
        kmb.explain(X, run, texts=["a", "b"])


def test_texts_without_terms_still_have_typical_ones(table):
    clusters = kmb.cluster(table.assign(body="it is what it is"), 3).findings.explanation.clusters
    assert [(len(cluster.features), len(cluster.members)) for cluster in clusters] == [(0, 5)] * 3


def test_typical_texts_say_something_and_differ():
    bare = ["my card", "the card", "card?", "a card", "Card!", "what card"] * 4
    topics = ["lost stolen wallet", "arrive post week", "pin blocked machine", "expired renew date", "fee abroad rate"]
    others = [f"card rare{i // 2} odd{i // 2} strange{i // 2} weird{i // 2} queer{i // 2}" for i in range(60)]
    texts = bare + [f"card {topic}" for topic in topics] * 4 + others + ["transfer money"] * 400
    result = kmb.cluster(texts, init=["card", "transfer money"], k=2)
    chosen = [texts[member.row] for member in result.findings.explanation[0].members]
    assert len(set(chosen) - set(bare) - set(others)) >= 4
