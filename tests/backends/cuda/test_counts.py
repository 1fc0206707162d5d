"""What a default sweep asks of the card and of the host, counted by the stand-in driver."""

import subprocess
import sys

import numpy as np
import pytest

import kmbackend as kmb
from kmbackend.backends.cuda.module import SHARED_RUNS
from tests.backends.cuda.test_state import blobs

KS = range(1, 11)


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch, screens_at_any_size):
    """Emulation is too slow for an input that is large in truth, and has long rows."""
    monkeypatch.setattr("kmbackend.engine.search.budget.SMALL_VALUES", 0)
    monkeypatch.setattr("kmbackend.engine.search.budget.WIDE", 0)
    monkeypatch.setattr("kmbackend.engine.search.schedule.STEP_ROWS", 0)


def counted(stand_in, call):
    names = [name for name, _ in stand_in.counters._fields_]
    before = {name: getattr(stand_in.counters, name) for name in names}
    call()
    return {name: getattr(stand_in.counters, name) - before[name] for name in names}


def test_the_launches_and_waits_of_a_default_sweep(stand_in):
    X = blobs(4200, 4, count=20)
    kmb.sweep(X[:50], [1, 2], n_init=1, passes=1, device="gpu")  # the checks at first use
    counts = counted(stand_in, lambda: kmb.sweep(X, KS, device="gpu"))
    assert counts["launches"] <= 5000
    assert counts["waits"] <= 150


def test_only_labels_and_strips_of_costs_grow_on_their_way_to_the_host(stand_in, monkeypatch):
    """A strip has up to 128 rows. Samples are made small, so that both inputs fill them."""
    monkeypatch.setattr("kmbackend.engine.search.far_rows.MOST_ROWS", 16)
    monkeypatch.setattr("kmbackend.engine.restarts.SAMPLE_ROWS", 64)
    monkeypatch.setattr("kmbackend.engine.seeding.seeder.LEAST_SAMPLE", 64)

    def downloaded(n):
        X = np.random.default_rng(0).laplace(size=(n, 2)).astype(np.float32)
        return counted(stand_in, lambda: kmb.sweep(X, [1, 2, 3], device="gpu", passes=0.05, n_init=2))[
            "downloaded_bytes"
        ]

    downloaded(300)
    growth = (downloaded(15_000) - downloaded(5000)) / 10_000
    assert 3 * 4 <= growth < 3 * 4 + 3  # so few rows have short strips


def test_a_sweep_scores_few_pairs_of_a_row_and_a_run(cupy, monkeypatch):
    from kmbackend.backends.cuda.screen import Screen

    follow, pairs = Screen.follow, np.zeros(2)

    def counting(screen, *arguments):
        follow(screen, *arguments)
        live, line, counts, stale = (
            each.get() for each in (screen.live, screen.live_runs, screen.counts, screen.stale_rows)
        )
        shared = counts[SHARED_RUNS]
        pairs[:] += shared * screen.count + stale[line[shared : counts[0]]].sum(), live.sum() * screen.count

    monkeypatch.setattr(Screen, "follow", counting)
    kmb.sweep(blobs(1000, 4, count=20), KS, n_init=1, tol=0, refine=False, device="gpu")
    assert pairs[0] <= 0.4 * pairs[1]


@pytest.mark.parametrize(
    ("call", "most"),
    [("KMeans(5, passes=0.1, device='gpu').fit(X)", 22), ("sweep(X, range(1, 11), passes=0.1, device='gpu')", 45)],
)
def test_the_modules_that_a_cold_start_compiles(stand_in, call, most):
    program = f"""
import numpy as np, kmbackend as kmb, cupy
from stand_in import compiler
built, library = [], compiler._library
compiler._library = lambda source, *rest: built.append(source) or library(source, *rest)
X = np.random.default_rng(0).laplace(size=(4200, 2)).astype(np.float32)
kmb.{call}
print(len(built))
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) <= most
