import gc
import os

import pytest

pytest.importorskip("numba_cuda")

import worldbatch as wb
from worldbatch.runtime.cuda.toolkit import import_numba_cuda

import_numba_cuda()

from tests.cuda.emulator import Emulator
from worldbatch.runtime.cuda import open_device


def has_gpu():
    try:
        return bool(open_device("cuda"))
    except wb.InputError:
        if os.environ.get("WORLDBATCH_TEST_GPU"):
            raise
        return False


@pytest.fixture(scope="module")
def driver():
    """The emulator, or None where the tests run on a real GPU."""
    if has_gpu():
        yield None
        return
    emulator = Emulator()
    with pytest.MonkeyPatch.context() as patch:
        emulator.install(patch)
        yield emulator
        gc.collect()  # while there is a driver to free things
        emulator.uninstall()


@pytest.fixture
def emulator(driver):
    return driver or pytest.skip("watches the calls into an emulated driver")


@pytest.fixture
def torch_device(driver):
    return "cpu" if driver else "cuda"
