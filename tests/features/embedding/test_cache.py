import os
import sqlite3
from contextlib import closing, nullcontext

import numpy as np
import pytest

from kmbackend.features.embedding import cache
from kmbackend.features.embedding.encoder import Encoder
from kmbackend.features.embedding.step import Embed, EmbedOptions


@pytest.fixture
def encoded(monkeypatch):
    """The texts that reach the model."""
    seen = []
    encode = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, texts, n: seen.extend(texts) or encode(self, texts, n))
    return seen


def embed(model, texts, **options):
    return Embed.learn(texts, EmbedOptions(str(model.folder), **options), [])[1]


def test_only_new_texts_are_embedded_and_each_once(toy, encoded):
    model = toy()
    first = embed(model, ["cat", "dog", "cat"])
    second = embed(model, ["rome", "dog", "cat"])
    assert encoded == ["cat", "dog", "rome"]
    np.testing.assert_array_equal(second[[2, 1, 2]], first)


@pytest.mark.parametrize("how", [{"seed": 1}, {"files": {"1_Pooling/config.json": {"pooling_mode": "max"}}}])
def test_another_model_does_not_get_these_vectors(toy, how):
    assert not np.allclose(embed(toy(), ["cat"]), embed(toy("other", **how), ["cat"]))


def test_an_interrupted_job_keeps_what_it_had_done(toy, encoded, monkeypatch):
    def stop(finished, total):
        assert (finished, total) == (3, 12)
        raise KeyboardInterrupt

    model = toy()
    monkeypatch.setattr("kmbackend.features.embedding.step.CHUNK_CHARACTERS", 1)
    with pytest.raises(KeyboardInterrupt):
        embed(model, ["cat", "rome", "paris"], n_threads=1, progress=lambda title: nullcontext(stop))
    embed(model, ["cat", "rome", "paris"])
    assert encoded == ["cat", "rome", "paris"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_it_is_private_and_holds_no_text(toy, cache_file):
    embed(toy(), ["horse paris"])
    assert [path.stat().st_mode & 0o777 for path in (cache_file.parent, cache_file)] == [0o700, 0o600]
    assert b"horse" not in cache_file.read_bytes()


def test_it_can_be_turned_off(toy, encoded, monkeypatch, tmp_path):
    monkeypatch.setenv("KMB_EMBED_CACHE", "off")
    model = toy()
    embed(model, ["cat"])
    embed(model, ["cat"])
    assert (encoded, os.listdir(tmp_path)) == (["cat", "cat"], ["toy"])


def test_the_oldest_vectors_go_when_it_is_full(monkeypatch, cache_file):
    monkeypatch.setattr(cache, "MOST_BYTES", 1 << 20)
    names = list(map(str, range(3000)))
    with closing(cache.VectorCache("model", pytest.fail)) as vectors:
        for first in range(0, 3000, 100):
            vectors.store(names[first : first + 100], np.ones((100, 384)), np.ones(100, int))
        kept = [text for text, _, _ in vectors.fetch(names)]
    assert len(kept) > 400
    assert kept == names[-len(kept) :]
    assert cache_file.stat().st_size < 1.25 * cache.MOST_BYTES


def test_a_changed_vector_is_made_again(toy, cache_file):
    model = toy()
    right = embed(model, ["cat"])
    with closing(sqlite3.connect(cache_file)) as database, database:
        database.execute("UPDATE vectors SET vector = zeroblob(32)")
    np.testing.assert_array_equal(embed(model, ["cat"]), right)


@pytest.mark.parametrize("damage", [lambda content: b"junk" * 500, lambda content: content[:20_000]])
def test_a_damaged_cache_is_begun_afresh(toy, cache_file, damage):
    model = toy()
    right = embed(model, ["cat"])
    cache_file.write_bytes(damage(cache_file.read_bytes()))
    told = []
    for _ in range(3):
        np.testing.assert_array_equal(embed(model, ["cat"], tell=told.append), right)
    assert "could not be used" in told[0]
    assert told[1:] == ["1 of 1 embeddings came from the cache."]


def test_the_job_goes_on_if_it_cannot_be_written(toy, cache_file):
    cache_file.parent.write_text("a file where the folder should be")
    told = []
    assert embed(toy(), ["cat"], tell=told.append).any()
    assert "KMB_EMBED_CACHE names another folder" in told[0]
