"""What is missing is named, and the CPU never stands in."""

import sys

import pytest
from cuda.bindings import driver as api

import worldbatch as wb
from tests.cuda.conftest import has_gpu
from tests.rigid.oracle import model_of
from tests.tasks import make
from worldbatch.core.cuda import driver

STATUS = api.CUresult


@pytest.fixture(autouse=True)
def no_gpu():
    if has_gpu():
        pytest.skip("a GPU is present")
    driver.context.cache_clear()


def test_without_a_driver():
    for create in lambda **k: make("puck", **k), lambda **k: wb.rigid.Simulation(model_of(""), **k):
        with pytest.raises(wb.InputError, match="needs NVIDIA's driver"):
            create(device="cuda")


@pytest.mark.parametrize(
    ("status", "version", "cause"),
    [
        (STATUS.CUDA_ERROR_NO_DEVICE, 0, "needs a GPU, and the driver finds none"),
        (STATUS.CUDA_ERROR_NOT_INITIALIZED, 0, "forked child"),
        (STATUS.CUDA_SUCCESS, 11080, "the driver is for CUDA 11"),
    ],
)
def test_with_a_driver_that_cannot_serve(status, version, cause, monkeypatch):
    monkeypatch.setattr(api, "cuInit", lambda _: (status,))
    monkeypatch.setattr(api, "cuDriverGetVersion", lambda: (STATUS.CUDA_SUCCESS, version))
    with pytest.raises(wb.Error, match=cause):
        make("puck", device="cuda")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.raises(wb.Error, match=r"pip install \"worldbatch\[cuda\]"):
        make("puck", device="cuda")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", 0])
def test_with_a_name_that_is_no_device(name):
    with pytest.raises(wb.InputError, match=r"device=.*'cuda:N'"):
        make("puck", device=name)
