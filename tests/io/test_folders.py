import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmbackend.errors import InputError
from kmbackend.io import read

X = np.random.default_rng(0).normal(size=(12, 5))
TABLE = pa.table({"id": [f"r{i:02}" for i in range(12)], "x": X[:, 0], "y": X[:, 1], "label": ["a b", "c/d"] * 6})
CSV = "id,x,y\nu,1,2\nv,3,4\n"


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_parquet_folder_is_what_pyarrow_reads(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, partition_cols=["label"])
    (tmp_path / "_temporary").mkdir()
    pq.write_table(TABLE, tmp_path / "_temporary" / "part-0.parquet")
    pq.write_metadata(TABLE.drop_columns("label").schema, tmp_path / "_metadata")
    expected = pq.read_table(tmp_path).to_pydict()
    (tmp_path / "README.md").write_text("What the rows are")
    data = read(tmp_path)
    assert (data.ids, data.classes.tolist()) == (expected["id"], expected["label"])
    assert data.rows.T.tolist() == [expected["x"], expected["y"]]


def test_spark_leaves_the_same_litter_beside_csv(tmp_path, write):
    for name in "part-0.csv", "_temporary/0/part-0.csv", "_committed_17":
        write(name, CSV)
    assert read(tmp_path).ids == ["u", "v"]


@pytest.mark.parametrize(("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_is_refused_by_name(tmp_path, write, log, name):
    pq.write_table(TABLE, tmp_path / "part-0.parquet")
    write(log, "{}")
    with pytest.raises(InputError, match=f"{name} table"):
        read(tmp_path)


def test_a_saved_hugging_face_dataset(tmp_path, write):
    for name in "data-00000-of-00001.arrow", "cache-0123456789abcdef.arrow":
        with pa.ipc.new_stream(str(tmp_path / name), TABLE.schema) as stream:
            stream.write_table(TABLE)
    write("state.json", '{"_split": null}')
    write("dataset_info.json", '{"citation": ""}')
    np.testing.assert_array_equal(read(tmp_path).rows, X[:, :2])


@pytest.mark.parametrize(("suffix", "save"), [("npy", np.save), ("txt", np.savetxt)])
def test_a_vector_in_each_file(tmp_path, suffix, save):
    names = [f"{'cats' if i < 6 else 'dogs'}/{i}.{suffix}" for i in range(12)]
    for name, vector in zip(names, X, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save(tmp_path / name, vector)
    data = read(tmp_path)
    np.testing.assert_array_equal(data.rows, X)
    assert (data.ids, data.classes.tolist()) == (names, ["cats"] * 6 + ["dogs"] * 6)
    np.testing.assert_array_equal(read(tmp_path / names[3], like=data.reading).rows, X[3:4])
    assert read(tmp_path, format="npy" if suffix == "npy" else "numbers").rows.shape == (60, 1)
    save(tmp_path / names[5], X[5, :4])
    with pytest.raises(InputError, match=r"5\.\w+: expected one vector of 5 values"):
        read(tmp_path)


def test_a_zip_is_read_as_its_file_or_folder(tmp_path):
    one = zipped(tmp_path / "one.zip", {"t.csv": CSV, "README.txt": "What the rows are", "__MACOSX/._t.csv": "\0"})
    assert read(one).rows.tolist() == [[1, 2], [3, 4]]
    assert read(zipped(tmp_path / "two", {"10.csv": "id,y,x\nw,6,5\n", "2.csv": CSV})).ids == ["u", "v", "w"]
    texts = read(zipped(tmp_path / "texts.zip", {"all/": "", "all/news/a.txt": "it rained", "all/sport/b.txt": "goal"}))
    assert (texts.rows, texts.classes.tolist()) == (["it rained", "goal"], ["news", "sport"])
    one.write_bytes(one.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged, or not a zip archive"):
        read(one)
    with pytest.raises(InputError, match="holds no files"):
        read(zipped(tmp_path / "empty.zip", {}))


@pytest.mark.parametrize("name", ["t.csv", "t.data"])
@pytest.mark.parametrize("notes", [["notes.txt"], ["Index", "t.names"]])
def test_a_table_beside_notes_is_not_a_document(tmp_path, write, name, notes):
    write(name, CSV)
    for note in notes:
        write(note, "these were measured in the store")
    with pytest.raises(InputError, match="holds text"):
        read(tmp_path)


def test_partitions_are_read_in_a_zip_and_may_be_null(tmp_path):
    table = TABLE.append_column("site", pa.array(["007", None, "a=b"] * 4))
    pq.write_to_dataset(table, tmp_path / "t", partition_cols=["label", "site"])
    files = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.rglob("*.parquet")}
    for path in tmp_path / "t", zipped(tmp_path / "t.zip", files):
        data = read(path, id_column="site", label_column="id")
        assert [site for _, site in sorted(zip(data.classes, data.ids, strict=True))] == ["007", "", "a=b"] * 4


def test_a_row_in_each_file_has_its_name_but_shards_have_none(tmp_path):
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", X[i : i + 1])
    assert read(tmp_path).ids == ["0.npy", "1.npy", "2.npy"]
    np.save(tmp_path / "3.npy", X[3:])
    np.testing.assert_array_equal(read(tmp_path).rows, X)
