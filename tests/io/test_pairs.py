import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from kmbackend.errors import InputError
from kmbackend.io import read


@pytest.mark.parametrize("seed", range(40))
def test_any_spelling_of_pairs_gives_the_matrix(write, seed):
    rng = np.random.default_rng(seed)
    X = rng.poisson(0.4, (12, 9))
    X[rng.integers(11)] = 0
    X[-1, -1] = 1
    gap = rng.choice([" ", "\t", "   "])
    end = rng.choice(["\n", "\r\n", " \n"])
    form = rng.choice(["d", ".2f"])
    lines = [gap.join(f"{j + 1}{gap}{row[j]:{form}}" for j in rng.permutation(np.flatnonzero(row))) for row in X]
    header = [f"12 9 {np.count_nonzero(X)}"] * (seed % 2)
    data = read(write("x.txt", end.join(header + lines) + str(end) * (seed % 3)))
    assert (data.reading.format, data.kind) == ("cluto" if header else "counts", "counts")
    assert data.rows.has_canonical_format
    np.testing.assert_array_equal(data.rows.toarray(), X)


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("x.txt", "1 2 2 1\n\n2 1 3 1\n", [[2, 1, 0], [0, 0, 0], [0, 1, 1]]),
        ("x.dat", "1 5 2 7\n\n2 9 3 4\n", [[5, 7, 0], [0, 0, 0], [0, 9, 4]]),
        ("x.dat", "1 2 2 1\n2 1 3 1\n", [[2, 1, 0], [0, 1, 1]]),
        ("x.dat", "1 2\n\n2 1\n", [[2, 0], [0, 0], [0, 1]]),
        ("x.dat", "\n2 1 2 3\n0 1\n", [[0, 0, 0], [0, 0, 4], [1, 0, 0]]),
        ("x.mat", "4 3 2\n1 2\n\n2 1\n\n", [[2, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 0]]),
    ],
)
def test_blank_lines_keep_their_place_and_repeats_add_up(write, name, text, rows):
    assert read(write(name, text)).rows.toarray().tolist() == rows


def test_dense_cluto(write):
    assert read(write("x.mat", "2 3\n1 2 3\n4 5 6\n")).rows.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_equal_lines_of_small_counts_are_ambiguous(write):
    path = write("x.txt", "1 2 5 1\n2 1 3 1\n")
    with pytest.raises(InputError, match="--format counts or --format numbers"):
        read(path)
    assert read(path, format="counts").rows.shape == (2, 5)
    assert read(path, format="numbers").rows.shape == (2, 4)


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("query", [None, range(20)])
def test_svmlight_from_scikit_learn(tmp_path, zero_based, query):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(20, 7)).round(5) * rng.integers(2, size=(20, 7))
    y = rng.integers(-1, 2, 20)
    X[3] = 0
    dump_svmlight_file(X, y, str(tmp_path / "x"), zero_based=zero_based, query_id=query, comment="made: 1")
    data = read(tmp_path / "x")
    np.testing.assert_array_equal(data.rows.toarray(), X)
    assert data.classes.tolist() == list(map(str, y))
    assert data.default_metric == "euclidean"


def test_svmlight_targets(write):
    assert read(write("x", "+1 1:2\n1.0 2:1\n-1 1:1\n")).classes.tolist() == ["+1", "+1", "-1"]
    assert read(write("x", "0.25 1:2\n1.5 2:1\n")).classes is None
    assert read(write("x", "1:2\n2:1 3:1\n")).rows.toarray().tolist() == [[2, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 2 1\n3 1 4\n5 1\n", "line 2: 3 numbers do not make pairs"),
        ("1 1 2 1\n3 x\n5 1\n", "line 2, column 2: 'x'"),
        ("1 1 2 1\n3.5 1\n5 1\n", "line 2: the term id '3.5'"),
        ("1 1 2 1\n-3 1\n5 1\n", "line 2: the term id '-3'"),
        ("1 1 2 1\n99999999999999999999 1\n5 1\n", "line 2: the term id"),
        ("1 1 2 1\n3 nan\n5 1\n", "line 2, column 2: 'nan'"),
        ("999999999999 3 2\n1 1\n2 1\n", "gives 999,999,999,999 rows, but the file holds 2"),
        ("2 3 999999999999\n1 1\n2 1\n", "non-zeros, but the file holds 2"),
        ("1 3 2\n1 1\n2 1\n", "gives 1 rows"),
        ("2 3 2\n1 1\n4 1\n", "line 3: column 4 is outside"),
        ("1 1:1\n\n0 2:1 3\n1 1:2\n", "line 3: '3' is not a column:value pair"),
        ("1 1:1\n0 2:x\n1 1:2\n", "line 2.*'x'"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(InputError, match=message):
        read(write("x.dat", text))


def test_files_that_count_from_0_and_from_1_are_joined_by_id(write):
    data = read([write("a.dat", "1 1 2 1\n3 1\n"), write("b.dat", "0 1 1 1\n")])
    assert data.rows.toarray().tolist() == [[0, 1, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0]]


@pytest.mark.parametrize(("name", "text"), [("x.dat", "1 1 3 1\n3 2\n"), ("x.svm", "0 1:1 3:1\n1 3:2\n")])
def test_ids_that_could_count_from_0_or_1_are_asked_about(write, name, text):
    path = write(name, text)
    terms = write("terms", "ant\nbee\ncow\ndog\n")
    with pytest.raises(InputError, match="--first-id 0 or --first-id 1"):
        read(path, terms=terms)
    assert read(path, terms=terms, first_id=0).columns == ["bee", "cow", "dog"]
    assert read(path, terms=terms, first_id=1).columns == ["ant", "bee", "cow"]
    assert read(path, terms=write("three", "ant\nbee\ncow\n")).columns == ["ant", "bee", "cow"]
    from_0 = write("y.svm", "0 0:1 3:1\n1 3:2\n")
    assert read(from_0, terms=terms).columns == ["ant", "bee", "cow", "dog"]
    with pytest.raises(InputError, match="the id 0 is in use"):
        read(from_0, terms=terms, first_id=1)
