import pytest


def choose(monkeypatch, solver):
    most = {"matrix": 1e30, "articulated": 0}[solver]
    monkeypatch.setattr("worldbatch.rigid.io.conditioning._MAX_WITH_MATRIX", most)


@pytest.fixture(params=["matrix", "articulated"])
def solver(request, monkeypatch):
    """Runs a test with each solver, whichever its model would get."""
    choose(monkeypatch, request.param)


@pytest.fixture
def matrix_solver(monkeypatch):
    choose(monkeypatch, "matrix")


@pytest.fixture
def articulated_solver(monkeypatch):
    choose(monkeypatch, "articulated")
