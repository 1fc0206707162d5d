"""Arrays of another array-API library on a card, which the stand-in cannot have PyTorch make."""

import sys
from types import SimpleNamespace

import numpy as np

import kmbackend as kmb
from kmbackend.backends.transfer import adopt

X = np.random.default_rng(0).normal(size=(60, 4)) + 5 * np.eye(3, 4)[np.arange(60) % 3]


def test_results_go_back_to_the_library_of_an_array_on_a_card(cupy, monkeypatch):
    class Array:
        def __init__(self, values, device):
            self.values = cupy.asarray(values)
            self.shape = self.values.shape
            self.device = device
            self.__dlpack__ = self.values.__dlpack__
            self.__dlpack_device__ = self.values.__dlpack_device__

        def __array_namespace__(self, api_version=None):
            return sys.modules["library"]

    class Library:
        __name__ = "library"
        asarray = Array

        def __array_namespace_info__(self):
            return SimpleNamespace(dtypes=lambda device: ["float64"])

    monkeypatch.setitem(sys.modules, "library", Library())
    rows = Array(X, "card")
    assert adopt(rows).data.ptr == rows.values.data.ptr
    model = kmb.KMeans(3, init=X[:3]).fit(rows)
    expected = kmb.KMeans(3, init=X[:3], device="cpu").fit(X)
    assert model.run_.device == "cuda:0"
    pairs = [
        (model.labels_, expected.labels_),
        (model.cluster_centers_, expected.cluster_centers_),
        (model.predict(rows), expected.labels_),
    ]
    for found, array in pairs:
        assert (type(found), found.device) == (Array, "card")
        np.testing.assert_array_equal(found.values.get(), array)
