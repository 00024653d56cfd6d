"""What is missing is named, and the CPU never stands in."""

import os
import re
import site
import subprocess
import sys
from pathlib import Path

import pytest
from cuda.bindings import driver as api

import worldbatch as wb
from tests.cuda.conftest import has_gpu
from tests.rigid.oracle import model_of
from tests.tasks import make
from worldbatch.runtime.cuda import gpu

STATUS = api.CUresult


@pytest.fixture(autouse=True)
def no_gpu():
    if has_gpu():
        pytest.skip("a GPU is present")
    gpu.context.cache_clear()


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


def test_the_linkers_log_is_in_its_error():

    from worldbatch.runtime.cuda import compiler

    with pytest.raises(wb.Error, match=r"nvJitLink \d+\.\d+ cannot assemble.*nonsense"):
        compiler.assemble(".version 9.9\n.target sm_75\nnonsense", (9, 0))


def test_code_of_a_newer_nvvm_is_taken_by_an_older_linker():
    from worldbatch.runtime.cuda import compiler, io_kernels

    ptx = re.sub(r"\.version \S+", ".version 9.99", compiler.to_ptx(io_kernels.copier(4)))
    assert compiler.assemble(ptx, (9, 0)).cubin.startswith(b"\x7fELF")


@pytest.mark.slow
def test_packages_that_are_only_on_pythonpath_compile_a_kernel():
    program = """
from worldbatch.runtime.cuda.toolkit import import_numba_cuda
import_numba_cuda()
from worldbatch.runtime.cuda import compiler, io_kernels
assert compiler.assemble(compiler.to_ptx(io_kernels.copier(4)), (9, 0)).registers
"""
    folders = os.pathsep.join([str(Path(wb.__file__).parents[1]), *site.getsitepackages()])
    bare = [sys._base_executable, "-S", "-c", program]
    subprocess.run(bare, env=os.environ | {"PYTHONPATH": folders}, check=True)
