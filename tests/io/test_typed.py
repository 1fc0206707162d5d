"""Tables whose files say what each column holds."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmbackend.errors import InputError
from kmbackend.io import read

SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
DENSE = {"type": 1, "values": [1.5, 0, 2]}
SPARSE = {"type": 0, "size": 3, "indices": [1], "values": [4]}
ARFF = """% some words about the boxes
@RELATION boxes
@attribute 'the width' numeric
@attribute depth integer
@attribute class {'très petit', R&D}
@data
1.5,2,'très petit'
% and more words
?,4,R&D
3.5,7,'très petit'
"""


def save(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=2)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in table.to_pylist()))
    else:
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        new = pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream
        with new(str(path), table.schema, options=options) as stream:
            stream.write_table(table, 2)
    return path


@pytest.mark.parametrize("name", ["t.parquet", "t.feather", "t.arrow", "t", "t.jsonl"])
def test_nested_fields_and_gaps(tmp_path, parser, name):
    records = [{"id": f"r{i}", "size": {"x": x, "y": y}} for i, (x, y) in enumerate([(1.5, 7), (None, 2), (3.5, None)])]
    data = read(save(pa.Table.from_pylist(records), tmp_path / name))
    np.testing.assert_array_equal(data.rows, [[1.5, 7], [np.nan, 2], [3.5, np.nan]])
    assert (data.ids, data.columns) == (["r0", "r1", "r2"], ("size.x", "size.y"))


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
def test_images_are_not_prose_and_infinity_is_no_gap(tmp_path, name):
    images = [{"bytes": b"\x89PNG a b c d e %d" % i} for i in range(3)]
    assert read(save(pa.table({"image": images, "x": [1.5, 2, 3]}), tmp_path / name)).kind == "table"
    with pytest.raises(InputError, match="row 3, column 'x'"):
        read(save(pa.table({"x": [1.5, None, np.inf]}), tmp_path / name))


def test_matrices_in_a_column_are_not_prose(tmp_path):
    with pytest.raises(InputError, match="not a flat list"):
        read(save(pa.table({"m": [[[1.5, 2], [3, 4]]] * 3}), tmp_path / "t.parquet"))


def test_spark_vectors_may_be_dense_or_sparse_in_any_row(tmp_path):
    def part(name, *vectors):
        return save(pa.table({"features": pa.array(vectors, SPARK)}), tmp_path / f"{name}.parquet")

    assert read(part("a", DENSE, DENSE)).rows.tolist() == [[1.5, 0, 2]] * 2
    part("b", SPARSE, DENSE, SPARSE)
    assert read(tmp_path).rows.toarray().tolist() == [[1.5, 0, 2], [1.5, 0, 2], [0, 4, 0], [1.5, 0, 2], [0, 4, 0]]
    for fault in {"size": 4}, {"indices": [3]}, {"indices": [0, 1]}, {"values": [np.nan]}, {"values": None}:
        with pytest.raises(InputError, match="row 3, column 'features'"):
            read(part("c", SPARSE, DENSE, SPARSE | fault))


@pytest.mark.parametrize("name", ["t.arff", "t.txt"])
def test_arff(write, name):
    data = read(write(name, ARFF))
    np.testing.assert_array_equal(data.rows, [[1.5, 2], [np.nan, 4], [3.5, 7]])
    assert (data.columns, data.classes.tolist()) == (("the width", "depth"), ["très petit", "R&D", "très petit"])


@pytest.mark.parametrize(
    "text",
    [
        ARFF + "{0 1.5}\n",
        ARFF + "1,2\n",
        '@relation r\n@attribute bag relational\n@attribute x real\n@end bag\n@data\n"1"\n',
        ARFF.replace("integer", "string"),
        ARFF[:40],
        ARFF[: ARFF.index("1.5")],
    ],
)
def test_arff_that_cannot_be_read_is_named(write, text):
    with pytest.raises(InputError, match=r"ARFF|no rows"):
        read(write("t.arff", text))


def test_a_hidden_sheet_is_passed_over_and_errors_are_gaps(tmp_path):
    book = openpyxl.Workbook()
    for row in ["x", "y"], [1.5, 2], ["#DIV/0!", "#REF!"], [3.5, "#VALUE!"], [5.5, 6]:
        book.active.append(row)
    hidden = book.create_sheet("lookup")
    hidden.sheet_state = "hidden"
    for i in range(9):
        hidden.append([i / 7, i / 3])
    book.save(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(read(tmp_path / "t.xlsx").rows, [[1.5, 2], [np.nan] * 2, [3.5, np.nan], [5.5, 6]])
    assert len(read(tmp_path / "t.xlsx", sheet="lookup")) == 9


def test_arff_whose_first_row_has_no_quotes(write):
    text = "@relation r\n@attribute x real\n@attribute class {a, 'b, c'}\n@data\n1,a\n% it's so\n2, 'b, c'\n3,a\n"
    assert read(write("t.arff", text)).classes.tolist() == ["a", "b, c", "a"]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_lists_of_tokens_beside_text_are_left_out(tmp_path, name):
    frame = pd.DataFrame({"text": ["red fox", "a dog", "it rained"], "input_ids": [[7, 8], [9], [1, 2, 3]]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    data = read(tmp_path / name)
    assert (data.rows, data.left_out) == (frame["text"].tolist(), ("input_ids",))


@pytest.mark.parametrize("indent", [None, 2])
def test_records_wrapped_in_an_object_are_not_one_document(write, indent):
    with pytest.raises(InputError, match="one object, not a record for each row"):
        read(write("t.json", json.dumps({"data": [{"x": 1.5}, {"x": 2.5}]}, indent=indent)))
