import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmbackend.errors import InputError
from kmbackend.io import read

pytestmark = pytest.mark.usefixtures("parser")
IDS = ["007", "9007199254740993", "NA"]
CLASSES = ["a", "b", "a"]
ROWS = [[1.5, 1200.25], [2.25, 30], [-3.5, 0.1]]
PLAIN = "id,x,y,label\n007,1.5,1200.25,a\n9007199254740993,2.25,30,b\nNA,-3.5,0.1,a\n"
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "plain": PLAIN,
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "  "),
    "padded": PLAIN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "grouped": PLAIN.replace("1200.25", '"1,200.25"'),
    "grouped by points": EUROPEAN.replace("1200", "1.200"),
    "grouped by spaces": EUROPEAN.replace("1200", "1\N{NARROW NO-BREAK SPACE}200"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "title": "Survey of May\n\n" + PLAIN,
    "titles with separators": "Survey, May 2024,,\nExported,today,,\n,,,\n" + PLAIN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "blank rows": PLAIN.replace("\nNA", "\n\n  \n,,,\nNA") + ",,,\n\n",
    "empty last column": PLAIN.replace("\n", ",\n"),
    "capitals": PLAIN.replace("id,", "ID ,").replace("label", "Label"),
    "unnamed ids": PLAIN.replace("id", '""'),
    "R's write.table": PLAIN.replace("id,", ""),
    "no header": PLAIN.partition("\n")[2],
}


def assert_is_the_table(data):
    assert data.rows.tolist() == ROWS
    assert (data.ids, data.classes.tolist(), data.kind) == (IDS, CLASSES, "table")


@pytest.mark.parametrize("name", ["t.csv", "t"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ordinary_spellings_give_the_same_table(write, name, spelling):
    assert_is_the_table(read(write(name, SPELLINGS[spelling])))


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["Survey"], [], ["id", "x", "y", "label"], *zip(IDS, *zip(*ROWS, strict=True), CLASSES, strict=True)]:
        sheet.append(row)
    path = tmp_path / "t.xlsx"
    book.save(path)
    assert_is_the_table(read(path))
    with pytest.raises(InputError, match="the sheets are 'Sheet', 'Data'"):
        read(path, sheet="other")
    sheet["C5"] = None
    book.save(path)
    assert np.argwhere(np.isnan(read(path, sheet="data").rows)).tolist() == [[1, 1]]


def test_parquet_and_json(tmp_path, write):
    records = [{"id": i, "x": x, "y": y, "label": c} for i, (x, y), c in zip(IDS, ROWS, CLASSES, strict=True)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "t.parquet")
    assert_is_the_table(read(tmp_path / "t.parquet"))
    assert_is_the_table(read(write("t.jsonl", "\n\n".join(map(json.dumps, records)))))
    assert_is_the_table(read(write("t.json", json.dumps(records, indent=1))))


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 2), pa.large_list(pa.float16())])
def test_parquet_vector_column(tmp_path, kind):
    X = np.random.default_rng(0).normal(size=(9000, 2)).astype(kind.value_type.to_pandas_dtype())
    ids = np.arange(len(X)) + 2**53
    table = pa.table({"doc_id": ids, "year": ids % 7, "emb": pa.array(list(X), kind)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=5000)
    data = read(tmp_path / "t.parquet")
    assert data.rows.tobytes() == X.tobytes()
    assert data.ids == list(map(str, ids))
    assert "left out 'year'" in data.description


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None], [1.0, float("nan")]])
def test_a_faulty_vector_is_named(tmp_path, write, bad):
    vectors = [[1.0, 2.0], bad, [3.0, 4.0]]
    pq.write_table(pa.table({"v": vectors}), tmp_path / "t.parquet")
    for path in tmp_path / "t.parquet", write("t.jsonl", "\n".join(json.dumps({"v": v}) for v in vectors)):
        with pytest.raises(InputError, match=r"(row|line) 2, column 'v'"):
            read(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'text,embedding\nhi,"[1, 2.5]"\nho,"[3, 4]"\n'),
        ("t.jsonl", '{"data": {"v": [1, 2.5]}}\n{"data": {"v": [3, 4]}}\n'),
        ("t.csv", "id,v\na,[1.  2.5]\nb,[3. 4.]\n"),
        ("t", "[1, 2.5]\n[3, 4]\n"),
        ("t.json", "[[1, 2.5], [3, 4]]"),
    ],
)
def test_vectors_in_text_tables(write, name, text):
    assert read(write(name, text)).rows.tolist() == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize("seed", range(60))
def test_whatever_the_csv_module_writes_is_read_back(write, seed):
    rng = np.random.default_rng(seed)
    delimiter = rng.choice(list(",;\t|"))
    decimal = rng.choice(list(".,"))
    alphabet = list('ab ,.;"#é' + "\n\t" * (seed % 2))
    ids = [f"<{''.join(rng.choice(alphabet, 4))}{i}>" for i in range(rng.integers(1, 20))]
    X = rng.normal(size=(len(ids), 3)) * 10.0 ** rng.integers(-20, 20, 3)
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, quoting=int(quoting))
    writer.writerow(["id", "a", "b", "c"])
    writer.writerows([i, *(repr(x).replace(".", decimal) for x in row)] for i, row in zip(ids, X.tolist(), strict=True))
    data = read(write("t.csv", stream.getvalue()))
    assert data.ids == ids
    np.testing.assert_array_equal(data.rows, X)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1\n3,4\n", [[0, 1], [3, 4]]),
        ("1.5,2\n", [[1.5, 2]]),
        ("1;2,5\n3;4,5\n", [[1, 2.5], [3, 4.5]]),
        ("x\n1\n2\n", [[1], [2]]),
        ("x\n1,5\n2,5\n", [[1.5], [2.5]]),
        ("0,1\n.5,1.5\n2.5,3.5\n", [[0.5, 1.5], [2.5, 3.5]]),
        (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
        ("country,2019,2020\nPeru,5,6\nChad,7,8\n", [[5, 6], [7, 8]]),
        ("customerId,order_id,x\n5,1,6\n9,1,8\n", [[6], [8]]),
        ("Report,2024\n\nx,y\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("x,y\n1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        ("name,.5,.25\ncat,.1,.2\n", [[0.5, 0.25], [0.1, 0.2]]),
        ("word,x\n1999,5\nnan,6\n", [[5], [6]]),
        ("note,x\n[1],5\n[2],6\n", [[5], [6]]),
        ("x,x\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("x,y,note\n1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        ("# made by hand\nx,y\n1,2\n3,4\n", [[1, 2], [3, 4]]),
    ],
)
def test_headers_and_ids_are_never_data(write, text, rows):
    assert read(write("t.csv", text)).rows.tolist() == rows


def test_options_override_and_doubtful_columns_are_announced(write):
    path = write("t.txt", "".join(f"{i} {i * i}.5 {i % 2}\n" for i in range(8)))
    assert "'column 1' is clustered but looks like ids" in read(path).description
    assert "'column 3' is clustered but looks like classes" in read(path).description
    assert "looks like" not in read(path, like=read(path).reading).description
    assert "keep only 16 digits" in read(write("big.csv", "x\n1\n1\n9007199254740993\n")).description
    data = read(path, id_column="1", label_column="3")
    assert (data.rows.shape, data.classes[1]) == ((8, 1), "1")
    assert read(write("t.csv", PLAIN), columns="Y,x").rows.tolist() == [row[::-1] for row in ROWS]
    assert read(write("t.csv", "1,2\n3,4\n"), header=True).rows.tolist() == [[3, 4]]
    assert read(write("t.csv", "x;y\n1.200;2\n"), decimal=",").rows.tolist() == [[1200, 2]]


@pytest.mark.parametrize(
    ("name", "text", "texts"),
    [
        ("t.csv", 'id,Text\n1,"one, two\nthree"\n2,\n3,null\n', ["one, two\nthree", "", "null"]),
        ("t.csv", 'text\nred fox\n""\nblue, green\n', ["red fox", "", "blue, green"]),
        ("t.csv", "text\nred, fox\nblue, green\n", ["red, fox", "blue, green"]),
        ("t.csv", "gripe\nmy box is late again\nit broke in days\n", ["my box is late again", "it broke in days"]),
        ("t.csv", "Tickets\n\nno,subject,body,rank\n1,Late,Why,2\n2,Bill,Too big,1\n", ["Late\nWhy", "Bill\nToo big"]),
        ("t.tsv", 'a\t"Stop it now, he said\nb\tit is five foot 5"\n', ['"Stop it now, he said', 'it is five foot 5"']),
        ("t.csv", "id,text\n1,a; b\n2,c; d\n3,e; f\n", ["a; b", "c; d", "e; f"]),
        ("t.csv", "no,内容\n1,我的包裹还没有到\n2,程序打开就崩溃了\n", ["我的包裹还没有到", "程序打开就崩溃了"]),
        ("t.tsv", 'id\ttext\n1\t"Hi" she said\n', ['"Hi" she said']),
        ("t.jsonl", '{"text": "a\u2028b"}\n{"text": null}\n{"text": "\\ud83d"}\n', ["a\u2028b", "", "?"]),
        ("t.csv", "text\n" + "long " * 40_000 + "\nshort\n", ["long " * 40_000, "short"]),
    ],
    ids=range(11),
)
def test_text_columns(write, name, text, texts):
    assert read(write(name, text)).rows == texts


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN.replace("30", "x"), {}, "line 3, column 'y': 'x' is not a finite number.*--exclude"),
        (PLAIN.replace("30", "inf"), {}, "line 3, column 'y'"),
        ("Title\n\n" + PLAIN.replace("30", "x"), {}, "line 5, column 'y'"),
        ('id,x\n"a\nb",1\nc,2\nd,!\n', {}, "line 5, column 'x'"),
        ("x,y\n" + "1,2\n" * 500 + "1,oops\n", {}, "line 502, column 'y': 'oops'"),
        ("x,y\n" + "1,2\n" * 500 + "1,2,3\n", {}, "line 502: expected 2 fields, but found 3"),
        ("id,text\n1,a\n2,b, c\n3,d, e\n", {}, "line 3: expected 2 fields, but found 3"),
        ("id,text\n2,b, c\n3,d, e\n", {}, "line 2: expected 2 fields, but found 3"),
        ("1,oops\n3,4\n5,6\n", {}, "line 1, column 2"),
        ("1,2\n3,4,5\n5,6,7\n", {}, "line 1: expected 3 fields"),
        ("x,y\ncm,kg\n1,2\n3,4\n", {}, "line 2, column 'x': 'cm'"),
        (PLAIN.replace(",30", ""), {}, "line 3: expected 4 fields, but found 3"),
        (PLAIN.replace(",b", ',"b'), {}, "line 3: a quoted field"),
        ('text\n"open\nshut\nmore\n', {}, "line 2: a quoted field"),
        (PLAIN + "Total,0.25,1230.35,\n", {}, "line 5.*totals"),
        (PLAIN.replace("30", "") + "Total,0.25,1200.35,\n", {}, "line 5.*totals"),
        (PLAIN + "Total,,1230.35,\n", {}, "line 5.*totals"),
        ("team,staff,mean pay\na,10,500\nb,12,520\nc,18,540\nTotal,40,524\n", {}, "line 5.*totals"),
        ('x,y\n"1,200",2\n', {}, "line 2.*--decimal"),
        ("x;y\n1.200;2\n", {}, "line 2.*--decimal"),
        ("x;y\n1,5;2,5\n1.5;2\n", {}, "line 3, column 'x'.*--decimal"),
        ("x,y,remark\n1,2,it was a cold day\n", {}, "--text-column or --columns"),
        ("id,x,y\n", {}, "no rows"),
        (PLAIN, {"label_column": "kind"}, r"no column 'kind' \(--label-column\); the columns are 'id', 'x'"),
        (PLAIN.replace(",b", ","), {"label_column": "label"}, "line 3, column 'label': the class is missing"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_and_doubts_are_named(write, text, options, message):
    with pytest.raises(InputError, match=message):
        read(write("t.csv", text), **options)


@pytest.mark.parametrize("targets", [[f"{i}.5" for i in range(30)], ["1", "", "2"]])
def test_a_target_that_is_no_class_is_no_feature_either(write, targets):
    data = read(write("t.csv", "x,target\n" + "".join(f"1,{target}\n" for target in targets)))
    assert (data.rows.shape[1], data.classes) == (1, None)
    assert "no classes, since 'target' has" in data.description


@pytest.mark.parametrize(
    "form",
    [
        "tensor([{},\n   {}])",
        "tensor([[{}, {}]], device='cuda:0', grad_fn=<AddBackward0>)",
        "array([{}, {}], dtype=float32)",
        "tf.Tensor([{} {}], shape=(2,), dtype=float32)",
        "DenseVector([{}, {}])",
        "[np.float32({}), np.float32({})]",
        "[tensor({}), tensor({})]",
        "{{{},{}}}",
    ],
)
def test_printed_vectors(write, form):
    text = f'id,v\na,"{form.format("1.5e+00", "-2.")}"\nb,"{form.format(3, 4)}"\n'
    assert read(write("t.csv", text)).rows.tolist() == [[1.5, -2], [3, 4]]


@pytest.mark.parametrize(
    "cell",
    ["tensor([1., 2., ..., 3., 4.])", "[[1, 2], [3, 4]]", "(9, [0, 1], [1.0, 2.0])", "SparseVector(9, {0: 1.0})"],
)
def test_a_printed_array_that_is_no_whole_vector_is_not_prose(write, cell):
    with pytest.raises(InputError, match=r"line 2, column 'v': .* is not a list of numbers"):
        read(write("t.csv", f'id,v\na,"{cell}"\nb,"{cell}"\n'))


@pytest.mark.parametrize("gap", ["", "NA", "n/a", " ? ", "NULL", "NaN", "#N/A"])
def test_gaps_keep_their_rows(write, gap):
    data = read(write("t.csv", f"x,y\n1.5,{gap}\n{gap},{gap}\n3.5,4\n5.5,6\n,\n"))
    np.testing.assert_array_equal(data.rows, [[1.5, np.nan], [np.nan] * 2, [3.5, 4], [5.5, 6]])


@pytest.mark.parametrize("gap", ["NA", "?", "nan"])
def test_gaps_among_bare_numbers(write, gap):
    data = read(write("t.txt", f"# x and y\n1.5  2.5\n3.5  {gap}\n{gap}  6.5\n7.5  0.5\n"))
    assert data.kind == "table"
    np.testing.assert_array_equal(data.rows, [[1.5, 2.5], [3.5, np.nan], [np.nan, 6.5], [7.5, 0.5]])


@pytest.mark.parametrize(
    ("first", "is_header"),
    [
        ("1,2,3", None),
        ("2,5,11", None),
        ("0,1,2", True),
        ("400,450,500", True),
        ("2019,2020,2021", True),
        ("3,1,2", False),
    ],
)
def test_whole_numbers_above_decimals(write, first, is_header):
    path = write("t.csv", first + "\n" + "".join(f"{i}.5,0.{i}1,4.{i}\n" for i in range(8)))
    if is_header is None:
        with pytest.raises(InputError, match=r"line 1: .*--header or --no-header"):
            read(path)
    else:
        assert len(read(path)) == 9 - is_header
    assert (len(read(path, header=True)), len(read(path, header=False))) == (8, 9)


def test_transpose(write):
    data = read(write("t.txt", "s1\ts2\ts3\ng1\t1.5\t2\t3\ng2\t4.5\t5\t6\n"), transpose=True)
    assert (data.rows.tolist(), data.ids, data.columns) == (
        [[1.5, 4.5], [2, 5], [3, 6]],
        ["s1", "s2", "s3"],
        ["g1", "g2"],
    )
    later = read(write("u.txt", "s4\ts5\ng1\t7.5\t1\ng2\t8.5\t2\n"), like=data.reading)
    assert (later.rows.tolist(), later.ids) == ([[7.5, 8.5], [1, 2]], ["s4", "s5"])
    sparse = write("t.mtx", "%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 5\n")
    assert read(sparse, transpose=True).rows.toarray().tolist() == [[0], [5]]
    with pytest.raises(InputError, match="--transpose needs numbers"):
        read(write("t.csv", "text\nred fox\n"), transpose=True)


def test_the_vector_column_that_exclude_leaves_is_read_as_vectors(write):
    path = write("t.csv", 'v,x\n"[1, 2.5]",5\n"[3, 4]",6\n')
    assert read(path, columns="v,x", exclude="x").rows.tolist() == [[1, 2.5], [3, 4]]
