import pytest


@pytest.fixture
def small_budgets(monkeypatch):
    """Budgets of a few kB count as given, so that small inputs come in many blocks."""
    monkeypatch.setattr("kmbackend.sources.budget.LEAST", 1)
    monkeypatch.setattr("kmbackend.sources.shards.TINY_BYTES", 64)


@pytest.fixture
def no_spill(monkeypatch):
    monkeypatch.setattr("kmbackend.sources.spill.SpillFile.open", lambda size: None)
