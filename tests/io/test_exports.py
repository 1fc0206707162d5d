"""Files as pandas, R, NumPy and databases export them."""

import numpy as np
import pandas as pd
import pytest

from kmbackend.errors import InputError
from kmbackend.io import TextOptions, prepare, read, read_labels

pytestmark = pytest.mark.usefixtures("parser")
X = np.random.default_rng(0).normal(size=(8, 3)).round(4)
FRAME = pd.DataFrame(X, columns=list("abc"))


def test_a_pandas_index_in_parquet_gives_the_ids(tmp_path):
    path = tmp_path / "t.parquet"
    FRAME.rename_axis("sample").iloc[[3, 1, 7]].to_parquet(path)
    data = read(path)
    assert (data.ids, data.rows.tolist()) == (["3", "1", "7"], X[[3, 1, 7]].tolist())


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_table_in_one_json_object_is_not_one_row(write, orient):
    with pytest.raises(InputError, match="orient='records'"):
        read(write("t.json", FRAME.to_json(orient=orient)))


def test_records_of_like_objects_are_rows(write):
    assert read(write("t.jsonl", '{"from": {"x": 1, "y": 2}, "to": {"x": 3, "y": 4}}\n' * 2)).rows.shape == (2, 4)


@pytest.mark.parametrize(
    "printed",
    [list, np.array, tuple, lambda row: " ".join(map(str, row)), lambda row: "{" + ",".join(map(str, row)) + "}"],
)
def test_printed_vectors(write, printed):
    frame = pd.DataFrame({"tokens": [3, 4] * 4, "embedding": [printed(row) for row in X]})
    np.testing.assert_allclose(read(write("t.csv", frame.to_csv())).rows, X, rtol=1e-6)


def test_dates_and_telephone_numbers_are_not_vectors(write):
    assert read(write("t.csv", "x,phone,day\n1,020 7946 0000,1. 2. 2020\n2,020 7946 0001,2. 2. 2020\n")).kind == "table"


def test_vectors_that_numpy_shortened(write):
    with pytest.raises(InputError, match=r"line 2, .* values that were not saved"):
        read(write("t.csv", pd.DataFrame({"embedding": [np.ones(1536)] * 2}).to_csv()))


@pytest.mark.parametrize("names", [[400, 450, 500], [1, 2, 3]])
def test_columns_named_by_numbers(write, names):
    frame = pd.DataFrame(X, pd.Index(list("stuvwxyz"), name="sample"), names)
    data = read(write("t.csv", frame.to_csv()))
    assert (data.ids, data.rows.tolist()) == (list("stuvwxyz"), X.tolist())
    assert read(write("t.csv", "1,2,3\n" + "1.5,2,3.5\n" * 8)).rows.shape == (9, 3)


def test_a_header_that_looks_like_numbers_names_the_option(write):
    with pytest.raises(InputError, match=r"line 1, column 1: .*--header"):
        read(write("t.csv", "week,9,5\n1,2,3\n2,4,5\n"))


def test_one_column_of_text_beside_an_unnamed_index(write):
    data = read(write("t.csv", ",complaint\n4,the parcel came late\n9,the parcel never came\n"))
    assert (data.ids, data.rows) == (["4", "9"], ["the parcel came late", "the parcel never came"])


@pytest.mark.parametrize("name", ["CustomerID", "CUSTOMERID", "customerid"])
def test_an_id_in_any_letter_case(write, name):
    frame = FRAME.copy()
    frame.insert(1, name, range(1001, 1057, 7))
    assert read(write("t.csv", frame.to_csv(index=False))).rows.tolist() == X.tolist()


def test_a_column_that_may_be_ids_is_pointed_out_anywhere(write):
    frame = FRAME.copy()
    frame.insert(1, "paid", [5, 90, 12, 7, 33, 41, 8, 20])
    data = read(write("t.csv", frame.to_csv(index=False)))
    assert data.rows.shape == (8, 4)
    assert "'paid' is clustered but looks like ids" in data.description


def test_comments_above_rows_with_no_header(write):
    assert (
        read(write("t.csv", "# made by hand\n" + FRAME.to_csv(index=False, header=False))).rows.tolist() == X.tolist()
    )


def test_an_unnamed_column_that_starts_late_is_announced(write):
    assert "left out 'column 3'" in read(write("t.csv", "1.5,2.5,\n" * 250 + "1.5,2.5,3.5\n")).description


@pytest.mark.parametrize("text", ['"","x"\n"1","a"\n"2","a"\n"3","b"\n', "1 a\n2 a\n3 b\n"])
def test_labels_beside_ids(write, text):
    labels = read_labels(write("y.txt", text))
    assert (labels.ids, labels.values.tolist()) == (["1", "2", "3"], ["a", "a", "b"])


def test_ids_keep_their_spaces(write):
    ids = ["Ann Lee", "Bo Lee", "Cy Fox"]
    assert read(write("x.txt", "1.5\n2.5\n3.5\n"), ids=write("ids.txt", "\n".join(ids))).ids == ids


def test_an_infinite_document_frequency(write):
    with pytest.raises(InputError, match="--min-df"):
        prepare(read(write("t.txt", "red apple\nred car\n")), text=TextOptions(min_df=np.inf))


def test_row_numbers_that_pandas_piled_up_are_not_features(write):
    path = write("t.csv", FRAME.to_csv())
    for _ in range(2):
        pd.read_csv(path).to_csv(path)
    assert read(path).rows.tolist() == X.tolist()
    assert read(write("t.csv", FRAME.reset_index().reset_index().to_csv())).rows.tolist() == X.tolist()


@pytest.mark.parametrize("name", ["v.txt", "v.csv"])
@pytest.mark.parametrize("form", ["tensor([{}, {}, {}])", "array([{}, {}, {}], dtype=float32)", "[ {} {} {} ]"])
def test_a_printed_vector_on_each_line(write, name, form):
    rows = np.random.default_rng(0).normal(size=(9, 3)).round(3)
    data = read(write(name, "".join(form.format(*row) + "\n" for row in rows)))
    np.testing.assert_array_equal(data.rows, rows.astype(np.float32))
