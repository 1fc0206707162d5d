import numpy as np
import pytest

from kmbackend.errors import InputError
from kmbackend.io import read

pytestmark = pytest.mark.usefixtures("parser")
WORDS = ["1999", "null", "nan", "NA", '"', "#", "\N{NO-BREAK SPACE}", "é", "a,b", "\x85", "007", "inf", "{"]


@pytest.mark.parametrize("seed", range(40))
def test_any_spelling_of_word_vectors_gives_the_words_and_numbers(write, seed):
    rng = np.random.default_rng(seed)
    words = rng.permutation(WORDS).tolist()
    X = rng.normal(size=(len(words), rng.integers(2, 12))).round(4)
    gap = str(rng.choice([" ", "\t", "  "]))
    end = str(rng.choice(["\n", "\r\n", " \n", " \r\n", "\n\n"]))
    lines = [f"{len(X)} {X.shape[1]}"] * rng.integers(2)
    lines += [gap.join([word, *map(str, row)]) for word, row in zip(words, X, strict=True)]
    data = read(write("w.txt", "\ufeff" * (seed % 2) + end.join(lines) + end * (seed % 3)))
    assert list(data.ids) == words
    np.testing.assert_array_equal(data.rows, X.astype(np.float32))


@pytest.mark.parametrize("first", ["null", "nan", "NA", '"', "#", "1999"])
@pytest.mark.parametrize("numbers", ["1 2", "0.5 1.5", "1 0 3"])
def test_an_odd_first_word_is_a_word(write, first, numbers):
    assert read(write("w", f"{first} {numbers}\ncat {numbers}\n")).ids == [first, "cat"]


def test_words_that_all_look_like_something_else(write):
    words = ["null", "nan", "NA", '"', "#", "1999"]
    assert read(write("w", "".join(f"{word} {i} 1 \r\n" for i, word in enumerate(words)))).ids == words
    assert read(write("w", "2 3\n1999 .1 .2 .3\n2000 .4 .5 .6\n")).ids == ["1999", "2000"]


def test_a_word_may_hold_spaces(write):
    assert read(write("w", "a 1 2\n. . . 3 4\nb 5 6\n")).ids == ["a", ". . .", "b"]


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        ("0.123456", "f4"),
        ("-0.0073677", "f4"),
        ("0.33333334", "f4"),
        ("0", "f4"),
        ("16777217", "f8"),
        ("0.123456789", "f8"),
        ("1e-60", "f8"),
        ("1e60", "f8"),
    ],
)
def test_vectors_are_float32_only_when_no_digit_is_lost(write, number, dtype):
    rows = read(write("w", f"a {number} 1\nb 2 3\n")).rows
    assert rows.dtype == dtype
    assert float(str(rows[0, 0])) == float(number)


def test_each_file_is_a_class(write):
    data = read([write("cats.txt", "a 1 2\nb 3 4\n"), write("dogs", "a 5 6\n")])
    assert (data.ids, data.classes.tolist()) == (["a", "b", "a"], ["cats", "cats", "dogs"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 3\nc 4 5\n", "line 2: expected 2 numbers"),
        ("a 1 2\n\nb 3 4 5\nc 4 5\n", "line 3: expected 2 numbers"),
        ("a 1 2\nb\nc 4 5\n", "line 2: expected 2 numbers"),
        ("a 1 2\nb 3 x\nc 4 5\n", "line 2, column 3: 'x'"),
        ("a 1 x\nb 3 2\nc 4 5\n", "line 1, column 3: 'x'"),
        ("a 1 2\nb nan 4\n", "line 2, column 2: 'nan'"),
        ("3 2\na 1 2\nb 3 4\n", "gives 3 words, but the file holds 2"),
        ("99999999999999 2\na 1 2\nb 3 4\n", "but the file holds 2"),
        ("2 99999999999\na 1 2\nb 3 4\n", "but the lines hold 2"),
        ("1.5 2.5\n3.5\n4.5 5.5\n", "line 2: expected 2 numbers"),
        ("1.5 2.5\nx 3.5\n4.5 5.5\n", "line 2, column 1: 'x'"),
        ("1.5 2.5\ninf 3.5\n4.5 5.5\n", "line 2, column 1: 'inf'"),
        ("1.5 2.5\n3.5 1e999\n", "line 2, column 2"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(InputError, match=message):
        read(write("w.txt", text))


@pytest.mark.parametrize("options", [{}, {"delimiter": "\t"}, {"header": "x y z"}, {"delimiter": ","}])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_savetxt_files_keep_every_bit(tmp_path, options, width):
    X = np.random.default_rng(0).normal(size=(30, width))
    np.savetxt(tmp_path / "x.txt", X, **options)
    np.testing.assert_array_equal(read(tmp_path / "x.txt").rows, X)


def test_a_line_number_is_right_beyond_the_first_block(write):
    with pytest.raises(InputError, match="line 60001, column 2"):
        read(write("x", "0.123456789 0.123456789\n" * 60_000 + "1 x\n"))


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_word2vec_binary(write, end):
    X = np.frombuffer(b" \n ?" * 6, "<f4").reshape(3, 2)  # Bytes that look like separators.
    data = b"3 2\n" + b"".join(w.encode() + b" " + x.tobytes() + end for w, x in zip("aé#", X, strict=True))
    found = read(write("w.bin", data))
    assert found.ids == ["a", "é", "#"]
    np.testing.assert_array_equal(found.rows, X)
    for damaged in (data[:-5], data + b"more", b"999999999999 300\n" + data):
        with pytest.raises(InputError, match="header gives"):
            read(write("w.bin", damaged))
