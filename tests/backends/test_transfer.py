"""Results go back to the library and the device of the input. PyTorch has its own file."""

import sys

import array_api_strict as strict
import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.contract import oracle

X = (np.random.default_rng(0).normal(size=(60, 4)) + 5 * np.eye(3, 4)[np.arange(60) % 3]).astype(np.float32)
NARROW = strict.Device("no_float64")


@pytest.mark.parametrize("name", ["CPU_DEVICE", "device1", "no_float64", "no_x64"])
def test_every_result_goes_back_to_the_inputs_device(name):
    device = strict.Device(name)

    def results(convert):
        rows = convert(X)
        weights = convert(np.arange(60, dtype=np.float32) % 3)
        model = kmb.KMeans(3, init=convert(X[:3])).fit(rows, sample_weight=weights)
        run = kmb.sweep(rows, [2, 3], convert(np.arange(60, dtype=np.int32) % 3), n_init=1)[3]
        assert (run.device, run.scores["f1"]) == ("cpu", 1)
        projection = kmb.svd(rows, 2)
        fitted = [model.labels_, model.cluster_centers_, model.predict(rows), model.transform(rows)]
        return [*fitted, run.labels, run.centers, projection.rows, projection.transform(rows)]

    found = results(lambda array: strict.asarray(array, device=device))
    for array, expected in zip(found, results(np.asarray), strict=True):
        assert array.device == device
        if name.startswith("no_") and expected.dtype == np.float64:
            expected = expected.astype(np.float32)
        np.testing.assert_array_equal(np.from_dlpack(array), expected, strict=True)


def test_predictions_follow_their_own_input():
    model = kmb.KMeans(3).fit(strict.asarray(X, device=NARROW))
    assert model.cluster_centers_.device == NARROW
    assert type(model.predict(X)) is np.ndarray
    assert kmb.KMeans(3).fit(X).predict(strict.asarray(X, device=NARROW)).device == NARROW


def test_rounded_centers_change_no_label():
    rows = np.array([[0], [0], [1], [3], [3], [2]], np.float32) + 2**23  # float32 holds only whole numbers here
    start = np.array([[0], [3]]) + 2**23
    model = kmb.KMeans(2, init=start).fit(strict.asarray(rows, device=NARROW))
    exact = model.run_.stored_centers
    assert not np.array_equal(np.from_dlpack(model.cluster_centers_), exact)
    np.testing.assert_array_equal(model.transform(rows.astype(float)), np.sqrt(oracle.costs(rows.astype(float), exact)))


def test_centers_that_the_user_edits_count():
    model = kmb.KMeans(3, random_state=0).fit(strict.asarray(X, device=NARROW))
    model.cluster_centers_[...] = strict.asarray(X[:3], device=NARROW)
    np.testing.assert_array_equal(model.predict(X), oracle.nearest(X.astype(float), X[:3]))


def test_an_array_on_a_card_is_clustered_on_the_cpu_without_cupy(monkeypatch):
    rows = strict.asarray(X, device=strict.Device("device1"))
    monkeypatch.setattr(type(rows), "__dlpack_device__", lambda self: (2, 0))
    monkeypatch.setitem(sys.modules, "cupy", None)
    run = kmb.fit(rows, 3, n_init=1)
    assert (run.device, run.labels.device) == ("cpu", rows.device)


class Partial:
    """An array of a library that has only some of the standard: it names no device, and DLPack may refuse it."""

    def __init__(self, values, refusal):
        self.values = values
        self.shape = values.shape
        self.refusal = refusal

    def __array_namespace__(self, api_version=None):
        return strict

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __dlpack__(self, **options):
        raise self.refusal


@pytest.mark.parametrize("refusal", [BufferError, RuntimeError, TypeError])
def test_a_library_with_part_of_the_standard_gets_numpy_results(refusal):
    found = kmb.fit(Partial(X, refusal), 3, n_init=1)
    expected = kmb.fit(X, 3, n_init=1)
    assert type(found.labels) is type(found.centers) is np.ndarray
    np.testing.assert_array_equal(found.labels, expected.labels)


def test_a_result_that_does_not_suit_the_inputs_placement_stays_in_its_library(monkeypatch):
    rows = strict.asarray(X, device=strict.Device("device1"))
    asarray = strict.asarray

    def split_by_columns(array, device=None):
        if device is not None and array.ndim != 2:
            raise ValueError("there are no columns to split")
        return asarray(array, device=device)

    monkeypatch.setattr(strict, "asarray", split_by_columns)
    labels = kmb.fit(rows, 3, n_init=1).labels
    assert type(labels) is type(rows)
    np.testing.assert_array_equal(np.from_dlpack(labels), kmb.fit(X, 3, n_init=1).labels)
