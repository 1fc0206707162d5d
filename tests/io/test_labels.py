import numpy as np
import pytest

from kmbackend.errors import InputError
from kmbackend.io import pair_labels, read, read_labels


@pytest.mark.parametrize(
    ("name", "text", "values", "ids"),
    [
        ("y.txt", "01\r\n1\r\nNA\r\n\r\n", ["01", "1", "NA"], None),
        ("y.txt", "New York\nLos Angeles\n", ["New York", "Los Angeles"], None),
        ("y.txt", "label\na\nb\n", ["a", "b"], None),
        ("y.txt", "text\nimage\nimage\n", ["text", "image", "image"], None),
        ("y.csv", "kind\nb\nb\na\n", ["b", "b", "a"], None),
        ("y.csv", "a\n1\n2\n", ["1", "2"], None),
        ("y.csv", "Class\na\nb\n", ["a", "b"], None),
        ("y.csv", "id,cluster,label,distance\n007,1,a,.5\n8,-1,b,\n", ["1", "-1"], ["007", "8"]),
        ("y", "id,cluster\nu,1\nv,0\n", ["1", "0"], ["u", "v"]),
        ("y.tsv", "u\tcat\nv\tdog\nw\tcat\n", ["cat", "dog", "cat"], ["u", "v", "w"]),
        ("y.csv", "doc,kind\nu,cat\nv,cat\nw,dog\nx,dog\n", ["cat", "cat", "dog", "dog"], ["u", "v", "w", "x"]),
    ],
)
def test_label_files(write, name, text, values, ids):
    labels = read_labels(write(name, text))
    assert (labels.values.tolist(), labels.ids) == (values, ids)


def test_ids_and_classes_are_attached_to_an_array(tmp_path, write):
    x = tmp_path / "x.npy"
    np.save(x, np.eye(3))
    y = tmp_path / "y.npy"
    np.save(y, np.array([2.0, 0, 1]))
    assert read(x, labels=y).classes.tolist() == ["2", "0", "1"]
    data = read(x, ids=write("i.txt", "007\n1e3\nx\n"), labels=write("y.csv", "id,label\nx,c\nspare,d\n007,a\n1e3,b\n"))
    assert (data.ids, data.classes.tolist()) == (["007", "1e3", "x"], ["a", "b", "c"])
    meta = write("meta.csv", "key,kind,text\nu,a,hi\nv,b,ho\nw,a,hey\n")
    data = read(x, ids=meta, labels=meta, id_column="key", label_column="kind")
    assert (data.ids, data.classes.tolist()) == (["u", "v", "w"], ["a", "b", "a"])


@pytest.mark.parametrize("option", ["labels", "ids"])
def test_a_short_file_gives_both_counts(write, option):
    with pytest.raises(InputError, match=rf"has 2 {option}, but .* has 3 rows"):
        read(write("x.csv", "1,2\n3,4\n5,6\n"), **{option: write("y.txt", "a\nb\n")})


@pytest.mark.parametrize(
    ("predicted", "truth", "expected"),
    [
        ("u,0\nv,1\n", "v,b\nu,a\n", ["a", "b"]),
        ("u,0\nu,1\n", "u,a\nu,b\n", ["a", "b"]),
        ("0,0\n1,1\n", "1,b\n0,a\n", ["a", "b"]),
        ("0,0\n1,1\n", "u,a\nv,b\n", ["a", "b"]),
        ("u,0\nv,1\n", "0,a\n1,b\n", ["a", "b"]),
        ("u,0\nv,1\n", "u,a\nw,b\n", "none for 1 of the 2 rows.*'v'"),
        ("u,0\nv,1\n", "v,a\nu,b\nu,c\n", "'u' two labels"),
    ],
)
def test_rows_are_joined_by_id(write, predicted, truth, expected):
    files = read_labels(write("p.csv", "id,cluster\n" + predicted)), read_labels(write("t.csv", "id,label\n" + truth))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            pair_labels(*files)
    else:
        assert [side.tolist() for side in pair_labels(*files)] == [["0", "1"], expected]


def test_classes_are_joined_on_the_id_column_of_the_data(write):
    labels = write("y.csv", "who,kind,key\nme,b,v\nme,a,u\n")
    data = read(write("x.csv", "key,x\nu,1\nv,2\n"), labels=labels, label_column="kind")
    assert data.classes.tolist() == ["a", "b"]
    assert data.description.endswith("joined by id")


@pytest.mark.parametrize("name", ["labels.txt", "labels"])
def test_a_list_of_labels_in_brackets_is_no_json(write, name):
    assert read_labels(write(name, "[[Physics]]\n[[Art]]\n")).values.tolist() == ["[[Physics]]", "[[Art]]"]
