"""Screens, bounds and threads may save work but never change a byte: the tuned state against the reference."""

import numpy as np
import pytest
import scipy.sparse as sp

from kmbackend.backends.array_api import ArrayBackend
from kmbackend.backends.cpu import CpuBackend, threads
from kmbackend.backends.cpu.kernels.plan import RECHECKS
from kmbackend.backends.plain import within
from kmbackend.backends.protocol import Centers, Geometry
from kmbackend.contract import oracle
from kmbackend.engine.seeding.operations import nearer
from kmbackend.fitting import open_job
from kmbackend.numerics.exact_sums import ExactSum
from kmbackend.options import Options

GEOMETRIES = [
    Geometry("euclidean"),
    Geometry("cosine", unit=True),
    Geometry("manhattan", "median"),
    Geometry("euclidean", unit=True),
    Geometry("manhattan", "mean", unit=True),
]


def blobs(rng, n, d, spread):
    return rng.normal(size=(12, d))[rng.integers(0, 12, n)] + spread * rng.normal(size=(n, d))


def outlier(rng, n, d):
    X = blobs(rng, n, d, 0.5)
    X[n // 2] = 1e30
    return X.astype(np.float32)


KINDS = {
    "loose": lambda rng, n, d: blobs(rng, n, d, 1.0).astype(np.float32),
    "tight": lambda rng, n, d: blobs(rng, n, d, 0.003).astype(np.float32),
    "offset": lambda rng, n, d: (blobs(rng, n, d, 0.5) + 1e4).astype(np.float32),
    "far offset": lambda rng, n, d: blobs(rng, n, d, 0.5) + 1e11,
    "ties": lambda rng, n, d: rng.integers(0, 3, (n, d)).astype(np.uint8),
    "tenths": lambda rng, n, d: rng.integers(-3, 3, (n, d)) / 10,
    "half": lambda rng, n, d: (blobs(rng, n, d, 0.5) * 10.0 ** rng.integers(-6, 3, d)).astype(np.float16),
    "huge": lambda rng, n, d: (blobs(rng, n, d, 0.5) * 3e37).astype(np.float32),
    "tiny": lambda rng, n, d: (blobs(rng, n, d, 0.5) * 1e-41).astype(np.float32),
    "vast": lambda rng, n, d: blobs(rng, n, d, 0.5) * 1e120,
    "skewed": lambda rng, n, d: rng.lognormal(0, 4, (n, d)).astype(np.float32),
    "holes": lambda rng, n, d: blobs(rng, n, d, 0.5) * (rng.random((n, d)) < 0.15),
    "counts": lambda rng, n, d: rng.poisson(0.1, (n, d)).astype(np.int64),
    "outlier": outlier,
}


def draw(seed):
    rng = np.random.default_rng(seed)
    kind, geometry = list(KINDS)[seed % len(KINDS)], GEOMETRIES[seed % len(GEOMETRIES)]
    n, d = int(rng.integers(300, 900)), int(rng.choice([1, 2, 7, 8, 17, 25, 40, 131]))
    X = KINDS[kind](rng, n, d)
    if rng.random() < 0.35:
        X = sp.csr_array(X.astype(np.float32 if X.itemsize <= 4 else np.float64))
    weights = rng.choice([0, 0.1, 1, 7.3], n) if rng.random() < 0.3 else None
    return rng, X, weights, geometry


@pytest.mark.parametrize("seed", range(140))
def test_the_same_bytes_as_the_reference_at_every_step(seed, monkeypatch):
    monkeypatch.setattr(threads, "THREAD_NS", 1)
    monkeypatch.setattr(threads, "SHARE_NS", 1)
    rng, X, weights, geometry = draw(seed)
    tuned = CpuBackend(int(rng.integers(1, 5)), cache_bytes=0 if rng.random() < 0.2 else np.inf)
    both = [backend.load(X, weights, geometry) for backend in (tuned, ArrayBackend())]
    exact_sum = ExactSum.covering(both[1].summary(), weights, X.dtype.itemsize > 4)
    usable = np.flatnonzero(both[1].weights)
    ks = [[3], [70], [1, 2, 9, 20], [5] * 9][seed % 4]
    starts = [both[1].take(rng.choice(usable, k)) for k in ks]
    if geometry.metric != "cosine" and rng.random() < 0.2:
        starts[-1][0] = 1e130
    stacks = [Centers.stack(rows.backend, starts) for rows in both]
    states = [rows.track(stacks[0].offsets, exact_sum) for rows in both]
    for step in range(12):
        live = (rng.random(len(ks)) < 0.9) | (step == 0)
        swapped, row = rng.integers(sum(ks)), rng.choice(usable, 1)
        for state, centers in zip(states, stacks, strict=True):
            state.assign(centers, live)
            state.update(centers, live)
            if step == 8:
                state.place(centers, swapped, both[1].take(row))
        np.testing.assert_array_equal(states[0].labels, states[1].labels)
        np.testing.assert_array_equal(stacks[0].values, stacks[1].values)

    for state, centers in zip(states, stacks, strict=True):
        state.assign(centers, np.ones(len(ks), bool))
    ids, two = states[0].runners_up(stacks[0], len(ks) - 1, 1.3)
    all_ids, every = states[1].runners_up(stacks[1], len(ks) - 1, 1.3)
    assert set(all_ids[every.runner_up_costs < 1.3 * every.costs]) <= set(ids)
    for found, expected in zip(two, every, strict=True):
        np.testing.assert_array_equal(found, expected[np.searchsorted(all_ids, ids)])
    np.testing.assert_array_equal(both[0].distances(None, usable[:5]), both[1].distances(None, usable[:5]))
    tuned.close()


@pytest.mark.parametrize("d", [2, 30, 384])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_rows_a_hair_from_a_boundary(metric, d, layout):
    rng = np.random.default_rng(d)
    centers = oracle.seen(rng.normal(size=(60, d)), metric)
    a, b = centers[rng.integers(0, 60, (2, 2000))]
    X = (a + b) / 2 + (a - b) * rng.choice([-1, 1], (2000, 1)) * 10 ** rng.uniform(-10, -2, (2000, 1))
    for rows in (X, X.astype(np.float32)):
        geometry = Geometry(metric, unit=metric == "cosine")
        found = CpuBackend(1).load(layout(rows), None, geometry).nearest(centers)
        expected = ArrayBackend().load(layout(rows), None, geometry).distances(centers).argmin(axis=1)
        np.testing.assert_array_equal(found, expected)


def test_cosine_centers_may_be_shorter_than_unit(layout):
    rng = np.random.default_rng(0)
    X, centers = rng.normal(size=(3000, 40)), oracle.seen(rng.normal(size=(9, 40)), "cosine") * rng.random((9, 1))
    found = CpuBackend(1).load(layout(X), None, Geometry("cosine", unit=True)).nearest(centers)
    np.testing.assert_array_equal(found, (X @ centers.T).argmax(axis=1))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_every_dtype_is_read_exactly(dtype):
    info = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    values = [0, 1, 100, info.max, info.min, *([info.smallest_subnormal, -0.1] if dtype[0] == "f" else [])]
    X = np.diag(np.resize(np.array(values, dtype), 11))
    found = CpuBackend(1).load(X, None, Geometry("manhattan")).distances(np.ones((1, 11)) * np.diag(X))[:, 0]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(found, oracle.costs(oracle.seen(X), [np.diag(X)], "manhattan")[:, 0])


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_float16_infinities_and_nans_are_noticed(value):
    X = np.ones((30000, 9), np.float16)
    X[123, 4] = value
    with np.errstate(all="ignore"):
        assert not within(CpuBackend(1).load(X, None, Geometry()), 1e140)


@pytest.mark.parametrize("seed", range(70))
def test_quick_float32_distances_keep_five_digits(seed, monkeypatch):
    monkeypatch.setattr("kmbackend.backends.cpu.rows.TINY_NS", 0)
    rng, X, _, geometry = draw(seed)
    reference = ArrayBackend().load(X, None, geometry)
    centers = reference.take(rng.choice(np.flatnonzero(reference.weights), [3, 70][seed % 2]))
    centers[::2] *= 1 if geometry.metric == "cosine" else 1.001
    costs = reference.distances(centers)
    with np.errstate(over="ignore"):
        expected = (np.sqrt(costs) if geometry.metric == "euclidean" else costs).astype(np.float32)
    np.testing.assert_allclose(CpuBackend(1).load(X, None, geometry).lengths(centers), expected, rtol=1e-5, atol=1e-44)


@pytest.mark.parametrize(("dtype", "offset", "fill"), [(np.float32, 0, 1e10), (np.float64, 1e9 + 30, 0)])
def test_the_screen_stays_sharp_beside_a_fill_value_or_an_offset(dtype, offset, fill):
    X = (blobs(np.random.default_rng(0), 10_000, 30, 1.0) + offset).astype(dtype)
    X[5] += fill
    rows = CpuBackend(1).load(X, None, Geometry())
    centers = Centers.stack(rows.backend, [X[10:20]])
    state = rows.track(centers.offsets, ExactSum.covering(rows.summary(), None, wide=True))
    state.assign(centers, np.array([True]))
    np.testing.assert_array_equal(state.labels[0], oracle.nearest(oracle.seen(X), centers.values))
    assert state._assigner.plan.counters[0, RECHECKS] < 0.05 * len(X)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e141, 1e30, 0.0])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize(("dtype", "k"), [(np.float32, 1), (np.float32, 60), (np.float64, 5)])
def test_one_pass_both_labels_rows_and_notices_a_bad_value(dtype, k, geometry, value):
    X = blobs(np.random.default_rng(0), 9000, 25, 1.0)
    centers = oracle.seen(X[:k], geometry.metric)
    for row in (0, 4321):  # one that is probed, and one that is not
        with np.errstate(all="ignore"):
            changed = X.copy()
            changed[row, 3] = value
            rows, reference = (
                backend.load(changed.astype(dtype), None, geometry) for backend in (CpuBackend(1), ArrayBackend())
            )
            found = rows.nearest(centers, limit=1e140)
        if within(reference, 1e140) or (found is not None and geometry.unit and dtype == np.float64 and value == 1e141):
            ids = np.r_[:50, 4300:4350]
            np.testing.assert_array_equal(found[ids], reference.nearest(centers, ids))
        else:
            assert found is None


@pytest.mark.parametrize("seed", range(70))
def test_the_screen_misses_no_nearer_pair(seed, monkeypatch):
    monkeypatch.setattr("kmbackend.backends.cpu.dense.NEARER_PAIRS", 1 + seed % 2 * 100)
    rng, X, weights, geometry = draw(seed)
    reference, ids = ArrayBackend().load(X, weights, geometry), rng.integers(0, X.shape[0], 70)
    ceilings = np.nextafter(np.sort(reference.distances(None, ids), axis=0)[3], np.resize([0, np.inf], X.shape[0]))
    found = nearer(CpuBackend(1).load(X, weights, geometry), ids, ceilings)
    for ours, expected in zip(found, nearer(reference, ids, ceilings), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("seed", range(70))
def test_whole_fits_have_the_same_bytes_as_the_reference(seed, monkeypatch, use_backend):
    """Here iterations follow each other inside one kernel, and most of 40 centers are seeded in rounds."""
    monkeypatch.setattr(threads, "THREAD_NS", 1)
    monkeypatch.setattr(threads, "SHARE_NS", 1)
    _, X, weights, geometry = draw(seed)
    options = {"metric": geometry.metric, "center": geometry.center, "normalize": geometry.unit, "refine": False}
    options |= {"n_init": 1 + seed % 3, "max_iter": [4, 25][seed % 2], "tol": [0, 0, 1e-2][seed % 3], "random_state": 0}
    runs = []
    for backend in CpuBackend(1 + seed % 4), ArrayBackend():
        use_backend(lambda backend=backend: backend)
        with open_job(X, [[6, 40][seed // 2 % 2]], Options(**options), weights) as job:
            (restarts,) = job.solve().values()
            centers = job.source.narrow(restarts.best.centers)
        runs.append((restarts.objectives, restarts.best.n_iter, restarts.best.stop, centers.tobytes()))
    assert runs[0] == runs[1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize("row", [0, 4321])
def test_quick_distances_notice_a_bad_value(row, geometry, value, layout):
    X = blobs(np.random.default_rng(0), 9000, 25, 1.0).astype(np.float32)
    centers = oracle.seen(X[:30], geometry.metric)
    assert CpuBackend(1).load(layout(X), None, geometry).lengths(centers) is not None
    X[row, 3] = value
    with np.errstate(all="ignore"):
        assert CpuBackend(1).load(layout(X), None, geometry).lengths(centers) is None


@pytest.mark.parametrize("seed", range(56))
def test_the_int8_stage_changes_no_label(seed):
    rng = np.random.default_rng(seed)
    geometry, d = GEOMETRIES[[0, 1, 3][seed % 3]], int(rng.choice([128, 150, 257]))
    X = KINDS[list(KINDS)[seed % len(KINDS)]](rng, 700, d)
    tuned = CpuBackend(1, cache_bytes=np.inf if seed % 5 else 0)
    both = [backend.load(X, None, geometry) for backend in (tuned, ArrayBackend())]
    start = both[1].take(rng.choice(np.flatnonzero(both[1].weights), 200))
    if seed % 3 == 0:
        start[rng.choice(200, 3)] = np.array([[1e130], [0], [1e3 * np.abs(start).max()]])
    exact_sum, stacks = (
        ExactSum.covering(both[1].summary(), None, X.itemsize > 4),
        [Centers.stack(tuned, [start]) for _ in both],
    )
    states, live = [rows.track(stacks[0].offsets, exact_sum) for rows in both], np.ones(1, bool)
    for _ in range(4):
        for state, centers in zip(states, stacks, strict=True):
            state.assign(centers, live)
            state.update(centers, live)
        np.testing.assert_array_equal(states[0].labels, states[1].labels)
    exclude = both[1].nearest(start)
    np.testing.assert_array_equal(*(rows.nearest(start, exclude=exclude) for rows in both))


@pytest.mark.parametrize("d", [128, 384])
def test_the_int8_stage_survives_residues_that_all_point_one_way(d):
    """As bytes, each row is far nearer one of two opposite centers. Its residue just tips it to the other."""
    rng = np.random.default_rng(d)
    signs = np.r_[0, rng.choice([-1.0, 1.0], d - 1)]
    X = np.tile(0.45 * signs, (50, 1))
    for row in X:
        against = 1 + rng.permutation(d - 1)[: int(0.45 * d) - 2]
        row[against], row[0] = row[against] - signs[against], 127
    X, centers = np.concatenate([X, -X]), np.array([signs, -signs, *np.eye(d)[1 + np.arange(198) % 99] * 100])
    found = CpuBackend(1).load(X, None, Geometry()).nearest(centers)
    np.testing.assert_array_equal(found, oracle.nearest(X, centers))
