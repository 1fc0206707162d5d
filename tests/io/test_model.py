import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from kmbackend.errors import InputError
from kmbackend.io import Model, TextOptions, load_model, prepare, read, save_model

VERSION_1 = Path(__file__).with_name("version-1.kmb")
TICKETS = "key;note\n1;late parcel, very late\n2;lost parcel\n3;card declined\n4;card charged twice\n"


def as_bytes(rows):
    parts = [rows] if isinstance(rows, np.ndarray) else [rows.data, rows.indices, rows.indptr]
    return [(part.dtype, part.tobytes()) for part in parts]


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("svd", [None, lambda rows: np.random.default_rng(0).normal(size=(2, rows.shape[1]))])
@pytest.mark.parametrize(
    ("name", "text", "options", "idf"),
    [
        ("t.csv", TICKETS, {"text_column": "note"}, None),
        ("t.txt", "1 2 5 1\n2 1 3 1\n", {"format": "counts"}, None),
        ("t.csv", "1 2 5 1\n2 1 3 1\n", {"format": "counts"}, False),
        ("t.csv", "x;y;z\n1.200;2;0\n3;0;0\n", {"decimal": ","}, None),
        ("t.csv", "x;y;z\n1;2;0\n3;0;0\n", {}, True),
        ("t.txt", "7 1.5 2\n8 3.5 4\n", {"id_column": "1"}, None),
        ("t.txt", "7 1.5 2\n8 3.5 4\n", {"format": "word-vectors"}, None),
        ("t.txt", "a:1.5:2\nb:3.5:4\n", {"delimiter": ":"}, None),
    ],
)
def test_a_saved_model_prepares_its_training_file_to_the_byte(tmp_path, write, name, text, options, idf, scale, svd):
    path = write(name, text)
    data = read(path, **options)
    prepared = prepare(data, idf=idf, scale=scale, svd=svd, text=TextOptions(("very",), ngrams=2))
    centers = np.random.default_rng(1).normal(size=(2, prepared.rows.shape[1]))
    saved = Model(centers, "manhattan", "median", True, prepared.preprocessing, data.reading, {"seed": 3})
    save_model(saved, tmp_path / "a.kmb")
    model = load_model(tmp_path / "a.kmb")
    assert as_bytes(model.preprocessing.apply(read(path, like=model.reading)).rows) == as_bytes(prepared.rows)
    assert as_bytes(model.centers) == as_bytes(centers)
    assert (model.metric, model.center, model.normalize, model.options) == ("manhattan", "median", True, {"seed": 3})
    save_model(model, tmp_path / "b.kmb")
    assert (tmp_path / "a.kmb").read_bytes() == (tmp_path / "b.kmb").read_bytes()


def test_version_1_still_loads(write):
    """The fixture was fitted on TICKETS: 'late' is in one of its four rows, and 'parcel' in two."""
    model = load_model(VERSION_1)
    new = model.preprocessing.apply(read(write("t.csv", "Note\nThe parcel is late\n"), like=model.reading))
    weights = dict(zip(new.names, new.rows.toarray()[0], strict=True))
    assert (weights["late"], weights["parcel"]) == pytest.approx((2 / 5**0.5, 1 / 5**0.5))
    assert (model.metric, (new.rows @ model.centers.T).argmax()) == ("cosine", 0)


def test_any_damage_is_refused_or_harmless(write):
    good = VERSION_1.read_bytes()
    rng = np.random.default_rng(0)
    expected = load_model(VERSION_1)
    refused = 0
    for at in rng.integers(len(good), size=200):
        with pytest.raises(InputError, match="damaged"):
            load_model(write("m.kmb", good[:at]))
        try:
            model = load_model(write("m.kmb", good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]))
        except InputError:
            refused += 1
        else:
            assert as_bytes(model.centers) == as_bytes(expected.centers)
            assert model.preprocessing.names == expected.preprocessing.names
    assert refused > 150


@pytest.mark.parametrize(
    ("header", "centers", "message"),
    [
        ({"version": 3}, None, "version 3, newer"),
        ({"format": "other"}, None, "not a kmbackend model"),
        ({"metric": "hamming"}, None, "hamming"),
        ({}, np.ones((2, 3)), "centers should be"),
        ({}, np.array([[print]]), "allow_pickle"),
    ],
)
def test_newer_or_inconsistent_files_are_refused(tmp_path, header, centers, message):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(tmp_path / "m.kmb", "w") as new:
        for name in old.namelist():
            with new.open(name, "w") as member:
                if name == "model.json":
                    member.write(json.dumps(json.loads(old.read(name)) | header).encode())
                elif name == "centers.npy" and centers is not None:
                    np.save(member, centers)
                else:
                    member.write(old.read(name))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.kmb")
