"""Finds numba-cuda and NVIDIA's compilers, and works around what differs between toolkits."""

import contextlib
import ctypes
import functools
import importlib
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import Any
from unittest import mock

from llvmlite import ir

from worldbatch.util.errors import require

# By wheel, the library that it holds. cuda-pathfinder looks for them in site-packages only.
_LIBRARIES = {
    "nvidia-nvvm": "libnvvm.so",
    "nvidia-nvjitlink": "libnvJitLink.so",
    "nvidia-cuda-nvrtc": "libnvrtc.so",
    "nvidia-cuda-nvrtc-cu12": "libnvrtc.so",
    "nvidia-cuda-nvcc-cu12": "libnvvm.so",
    "nvidia-nvjitlink-cu12": "libnvJitLink.so",
}
_FIRST_PTX = {12: "8.0", 13: "9.0"}  # that every linker of a major version of CUDA reads


def import_numba_cuda() -> None:
    """Make `numba.cuda` numba-cuda's, also if that is on PYTHONPATH, where no .pth file is run."""
    require("numba_cuda", "cuda")
    importlib.import_module("_numba_cuda_redirector")
    _load_libraries()
    require("numba.cuda", "cuda")


@functools.cache
def _load_libraries() -> None:
    if sys.platform != "linux":
        return
    major = metadata.version("cuda-bindings").partition(".")[0]
    for wheel, library in _LIBRARIES.items():
        if wheel.endswith("-cu12") == (major == "12"):
            with contextlib.suppress(metadata.PackageNotFoundError):
                for file in metadata.files(wheel) or ():
                    if file.name.startswith(library):
                        ctypes.CDLL(str(file.locate()))


@contextlib.contextmanager
def split_records() -> Iterator[None]:
    """Have NVVM keep each number of a tuple on its own. Hold Numba's compiler lock around this.

    NVVM 13.0 never returns from optimising a phi node of an aggregate type. Such a node comes from
    a vector that a loop sums, or from a tuple of vectors that a variable indexes. So aggregates go
    through the stack, where NVVM splits them once it has seen their numbers stored one by one.
    """
    allocate = ir.IRBuilder.alloca
    merge = ir.IRBuilder.phi

    def allocate_split(builder: Any, kind: Any, size: Any = None, name: str = "") -> Any:
        slot = allocate(builder, kind, size, name)
        if isinstance(kind, ir.Aggregate) and size is None:
            _clear_each(builder, slot)
        return slot

    def merge_split(builder: Any, kind: Any, *others: Any, **keywords: Any) -> Any:
        if not isinstance(kind, ir.Aggregate):
            return merge(builder, kind, *others, **keywords)
        with builder.goto_entry_block():
            slot = builder.alloca(kind)

        def add_incoming(value: Any, block: Any) -> None:
            with builder.goto_block(block):
                builder.store(value, slot)

        merged = builder.load(slot)
        merged.add_incoming = add_incoming
        return merged

    with mock.patch.multiple(ir.IRBuilder, alloca=allocate_split, phi=merge_split):
        yield


def _clear_each(builder: Any, pointer: Any) -> None:
    kind = pointer.type.pointee
    if not isinstance(kind, ir.Aggregate):
        builder.store(kind(None), pointer)
        return
    for index in range(len(kind.elements)):
        _clear_each(builder, builder.gep(pointer, [ir.IntType(32)(0), ir.IntType(32)(index)]))


def for_linker(ptx: str, major: int) -> str:
    """Label PTX with a version that any linker of this major version takes.

    pip may pair a new NVVM with torch's older nvJitLink. The code uses no newer instruction.
    """
    return re.sub(r"(?m)^\.version \S+", f".version {_FIRST_PTX[major]}", ptx, count=1)
