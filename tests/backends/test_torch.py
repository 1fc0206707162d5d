"""The real PyTorch, as input and as a back end. With KMB_TEST_TORCH set, these cannot be skipped."""

import os
import pickle
import shlex
import tomllib
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp

import kmbackend as kmb
from kmbackend.backends import ArrayBackend
from kmbackend.backends.transfer import to_host
from tests.backends.packages import examples, install, python

pytestmark = pytest.mark.filterwarnings("error", "ignore:Sparse:UserWarning")
X = np.random.default_rng(0).integers(0, 4, (60, 12)) * 1.0 + 9 * np.eye(3, 12)[np.arange(60) % 3]


@pytest.fixture
def torch():
    return import_module("torch") if os.environ.get("KMB_TEST_TORCH") else pytest.importorskip("torch")


FORMS = {
    "float64": lambda tensor: tensor,
    "float32": lambda tensor: tensor.float(),
    "float16": lambda tensor: tensor.half(),
    "bfloat16": lambda tensor: tensor.bfloat16(),
    "int64": lambda tensor: tensor.long(),
    "in a graph": lambda tensor: tensor.requires_grad_() * 1,
    "transposed": lambda tensor: tensor.T.contiguous().T,
    "coo": lambda tensor: tensor.to_sparse(),
    "csr": lambda tensor: tensor.to_sparse_csr(),
    "sparse rows": lambda tensor: tensor.to_sparse(1),
}


@pytest.mark.parametrize("form", FORMS)
def test_tensors_in_and_tensors_out(torch, form):
    def results(rows, convert):
        model = kmb.KMeans(3, init=convert(X[:3])).fit(rows, sample_weight=convert(np.arange(60) % 4))
        run = kmb.sweep(rows, [2, 3], convert(np.arange(60) % 3), n_init=1)[3]
        assert run.scores["f1"] == 1
        run = pickle.loads(pickle.dumps(run))
        projection = kmb.svd(rows, 2)
        exact = [model.labels_, model.cluster_centers_, model.predict(rows), run.labels, run.centers]
        return exact, [model.transform(rows), projection.rows, projection.transform(rows)]

    tensor = FORMS[form](torch.tensor(X))
    found = results(tensor, torch.tensor)
    expected = results(X, np.asarray)
    assert all(type(each) is torch.Tensor and each.device == tensor.device for each in found[0] + found[1])
    for each, array in zip(found[0], expected[0], strict=True):
        np.testing.assert_array_equal(each.numpy(), array, strict=True)
    for each, array in zip(found[1], expected[1], strict=True):
        np.testing.assert_allclose(each.numpy(), array, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(tensor.detach().to_dense().double().numpy(), X)


def test_a_tensor_is_read_in_place_and_a_sparse_one_stays_sparse(torch):
    assert np.shares_memory(to_host(torch.from_numpy(X)), X)
    assert sp.issparse(to_host(torch.tensor(X).to_sparse_csr()))


def test_a_prediction_is_in_the_library_of_its_own_input(torch):
    model = kmb.KMeans(3).fit(torch.tensor(X))
    assert model.cluster_centers_.dtype == torch.float64
    np.testing.assert_array_equal(model.predict(X), model.labels_.numpy(), strict=True)
    assert type(kmb.KMeans(3).fit(X).predict(torch.tensor(X))) is torch.Tensor


def test_tensors_can_be_scored(torch):
    y = np.arange(60) % 3
    assert kmb.evaluation.internal_scores(torch.tensor(X), torch.tensor(y)) == kmb.evaluation.internal_scores(X, y)
    assert kmb.evaluation.external_scores(torch.tensor(y), torch.tensor(y))["f1"] == 1


def test_bad_tensors_get_our_errors(torch):
    ones = torch.ones(5, 2)
    for tensor, message in [(ones[0], "2-D"), (ones / 0, "infinity"), (ones * 1j, "real")]:
        with pytest.raises(kmb.InputError, match=message):
            kmb.KMeans(2).fit(tensor)


@pytest.mark.parametrize("library", ["torch", "array_api_compat.torch"])
def test_square_roots_and_sums_have_numpys_bytes(torch, library):
    backend = ArrayBackend(import_module(library))
    assert backend.name == "torch"
    rng = np.random.default_rng(0)
    values = np.append(rng.random(20_000) * 10.0 ** rng.integers(-270, 290, 20_000), [0, np.inf])
    np.testing.assert_array_equal(backend.to_host(backend.xp.sqrt(backend.asarray(values))), np.sqrt(values))
    for width in range(1, 129):
        terms = rng.normal(size=(20, width))
        sums = backend.xp.sum(backend.asarray(terms), axis=1)
        np.testing.assert_array_equal(backend.to_host(sums), terms.sum(axis=1))


def test_the_page_on_adding_a_device_works(torch, tmp_path):
    project = tomllib.loads(examples("toml")[0])["project"]
    install(tmp_path, "kmb_torch", examples("python")[0], project["entry-points"]["kmbackend.backends"])
    commands = examples("sh")[1].replace("kmb ", "python -m kmbackend ").splitlines()
    devices, sweep, contract = (python(tmp_path, *shlex.split(command)[1:]).stdout for command in commands)
    assert "torch   plug-in from kmb_torch 1.0" in devices
    assert "on torch" in sweep
    assert " passed" in contract
