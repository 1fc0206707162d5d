import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kmbackend.errors import InputError
from kmbackend.io import is_frame, read, read_frame

COLUMNS = {"id": ["u", "v", "w"], "x": [1.5, None, 3.25], "y": [4, 5, None], "label": ["a", "b", "a"]}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, lambda c: pd.DataFrame(c).convert_dtypes()])
def test_a_frame_is_read_as_its_file_is(write, make):
    expected = read(write("t.csv", pd.DataFrame(COLUMNS).to_csv(index=False)))
    data = read_frame(make(COLUMNS))
    np.testing.assert_array_equal(data.rows, [[1.5, 4], [np.nan, 5], [3.25, np.nan]])
    assert (data.ids, data.classes.tolist(), data.columns) == (expected.ids, ["a", "b", "a"], expected.columns)
    reordered = make(dict(reversed(COLUMNS.items())))
    np.testing.assert_array_equal(read_frame(reordered, like=expected.reading).rows, expected.rows)


@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, lambda texts: np.array(texts, object)])
def test_strings_are_documents(make):
    texts = make(["red", None, "12"])
    assert is_frame(texts)
    assert read_frame(texts).rows == ["red", "", "12"]


@pytest.mark.parametrize("make", [pd.Series, pl.Series, lambda rows: pd.DataFrame({"v": rows, "n": [7, 8]})])
def test_a_column_of_vectors(make):
    X = np.array([[1.5, 2], [3, 4]], np.float32)
    assert read_frame(make(list(X))).rows.tobytes() == X.tobytes()


def test_the_index_names_the_rows_and_odd_columns_do_no_harm():
    frame = pd.DataFrame({0: [1.5, 2.5], 1: [3, "4.5"], "when": pd.period_range("2020", periods=2, freq="M")})
    frame.index = [30, 10]
    data = read_frame(frame)
    assert (data.rows.tolist(), data.ids) == ([[1.5, 3], [2.5, 4.5]], ["30", "10"])


@pytest.mark.parametrize("other", [np.eye(2), [[1, 2]], [], "text", ["a", 1]])
def test_other_inputs_are_not_frames(other):
    assert not is_frame(other)
    with pytest.raises(InputError, match="expected a data frame"):
        read_frame(other)
