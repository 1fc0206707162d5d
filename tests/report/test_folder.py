import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.io import Dataset, Numbered, prepare
from kmbackend.models import apply_model
from kmbackend.report import Findings, write_results


def findings(X, ks, **options):
    dataset = Dataset(np.array(X, float), "vectors", Numbered(range(len(X))), name="x.npy")
    prepared = prepare(dataset)
    return Findings.of(dataset, prepared, kmb.sweep(prepared.rows, ks, n_init=2, **options))


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr("kmbackend.report.folder.DPI", 20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("X", "ks", "metric"),
    [
        ([[7]], 1, "euclidean"),
        ([[1, 1, 1]] * 4, 3, "euclidean"),
        ([[0], [0], [9], [9]], [1, 2], "manhattan"),
        ([[1, 0, 0], [-1, 0, 0], [0, 0, 0]], 1, "cosine"),
        (np.eye(4) * 1e100, 3, "euclidean"),
    ],
)
def test_degenerate_input_still_gives_every_file(X, ks, metric, tmp_path):
    found = findings(X, ks, metric=metric)
    write_results(found, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        *("scores.csv", "labels.csv", "clusters.csv", "centers.npy", "sweep.png", "report.html", "model.kmb")
    }
    assert '"nan"' not in (tmp_path / "report.html").read_text("utf-8")
    np.testing.assert_array_equal(apply_model(tmp_path / "model.kmb", found.dataset).labels, found.run.labels)


def test_an_interrupt_while_writing_leaves_the_earlier_files(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "labels.csv").write_text("earlier")
    monkeypatch.setattr("kmbackend.report.folder.save_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_results(findings(np.eye(3), 2), tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"labels.csv": "earlier"}


def test_a_parquet_file_from_an_earlier_run_is_pointed_out(tmp_path):
    (tmp_path / "labels.parquet").write_text("earlier")
    (note,) = write_results(findings(np.eye(3), 2), tmp_path)
    assert "labels.parquet is from an earlier run" in note


def test_sparse_centers_are_written_dense_on_the_columns_in_use(tmp_path):
    X = sp.csr_array(([1.0, 3, 8, 8], [0, 0, 5, 5], range(5)), shape=(4, 10**9))
    dataset = Dataset(X, "vectors", Numbered(range(4)), name="x.npz")
    prepared = prepare(dataset, idf=False)
    found = Findings.of(dataset, prepared, kmb.sweep(prepared.rows, 2))
    write_results(found, tmp_path)
    assert np.load(tmp_path / "centers.npy")[found.run.labels].tolist() == [[2, 0], [2, 0], [0, 8], [0, 8]]
