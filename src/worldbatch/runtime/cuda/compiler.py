"""Compiles kernels through numba-cuda and caches them. It adds the checks of users' stages.

numba-cuda only compiles: its dispatcher can neither cache closures on disk nor follow another
library's stream.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from llvmlite import ir
from numba import cuda, typeof
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from worldbatch.jit import cache
from worldbatch.jit.compiler import compiling
from worldbatch.jit.fingerprint import Fingerprint
from worldbatch.jit.guards import Guards
from worldbatch.jit.lowering import GLOBAL, I32, I64, VOID
from worldbatch.jit.stage import Stage, is_built_in
from worldbatch.runtime.cuda import toolkit
from worldbatch.runtime.cuda.device import BLOCK, WORDS, GridKernel, KernelCall
from worldbatch.util.errors import Error, InputError

_NANOSECOND_BITS = 30  # of a second, nearly


@contextlib.contextmanager
def guarded(kernel: Stage) -> Iterator[None]:
    """Guard users' functions, and let the kernel report their faults. Hold the compiler lock."""
    from numba.cuda.compiler import CUDANativeLowering
    from numba.cuda.lowering import CUDALower
    from numba.cuda.target import CUDATargetContext

    class Guarded(Guards, CUDALower):  # type: ignore[misc]
        def read_clock(self) -> Any:
            timer = "mov.u64 $0, %globaltimer;"
            now = self.builder.asm(ir.FunctionType(I64, []), timer, "=l", [], side_effect=True)
            return self.builder.lshr(now, I64(_NANOSECOND_BITS))

    class Reporting(CUDALower):  # type: ignore[misc]
        def post_lower(self) -> None:
            report = _reporter(self.module)
            builder = ir.IRBuilder()
            for block in self.function.blocks:
                if isinstance(leave := block.terminator, ir.Ret):
                    builder.position_before(leave)
                    builder.call(report, [leave.return_value, *self.fnargs[-2:]])
            super().post_lower()

    def lower(context: Any, library: Any, fndesc: Any, func_ir: Any, metadata: Any) -> Any:
        function = func_ir.func_id.func
        options = vars(function).get("stage_options")
        is_users = options is not None and not is_built_in(function)
        kind = Reporting if function is kernel else Guarded if is_users else CUDALower
        lowering = kind(context, library, fndesc, func_ir, metadata=metadata)
        lowering.context.enable_boundscheck = options is not None and options.bounds_check
        return lowering

    with (
        mock.patch.object(CUDANativeLowering, "lowering_class", staticmethod(lower)),
        mock.patch.object(CUDATargetContext, "enable_boundscheck", False),
    ):
        yield


def _reporter(module: Any) -> Any:
    """Define a function that stores a status at two addresses, if it is that of an exception."""
    report = ir.Function(module, ir.FunctionType(VOID, [I32, I64, I64]), "report_fault")
    report.linkage = "internal"
    status, *addresses = report.args
    builder = ir.IRBuilder(report.append_basic_block())
    with cgutils.if_unlikely(builder, builder.icmp_signed(">", status, I32(0))):
        for address in addresses:
            builder.store(status, builder.inttoptr(address, I32.as_pointer(GLOBAL)))
    builder.ret_void()
    return report


OLDEST = (7, 5)  # compute capability
# The files that shape code beyond its stages.
_GENERATORS = ("compiler.py", "device.py", "io_kernels.py", "runner.py", "toolkit.py")

# numba-cuda overloads this name when it first compiles, and NumPy lacks it from 2.5 on.
vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))


class Assembled(NamedTuple):
    """A kernel's machine code, and what each of its threads takes."""

    cubin: bytes
    registers: int
    local_bytes: int
    spilled_bytes: int


def grid(kernel: GridKernel) -> Callable[..., None]:
    stage = kernel.stage

    def on_grid(threads: int, a: int, b: int, c: int, d: int, e: int) -> None:
        index = cuda.grid(1)
        if index < threads:
            stage(index, a, b, c, d, e)

    on_grid.__qualname__ = re.sub(r"\W+", "_", kernel.name, flags=re.ASCII)  # for profilers
    return on_grid


def simulate(call: KernelCall) -> None:
    cuda.jit(grid(call.kernel))[call.blocks, min(call.threads, BLOCK)](*call.arguments)


def to_ptx(kernel: GridKernel) -> str:
    """Return code that any supported GPU can be given, with no GPU at hand."""
    # To compile a callee numba-cuda asks for a device, and would open one of its own choosing.
    device = SimpleNamespace(compute_capability=OLDEST)
    with (
        global_compiler_lock,
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        toolkit.split_records(),
        guarded(kernel.stage) if kernel.reports_faults else contextlib.nullcontext(),
        compiling(kernel.name, Fingerprint(kernel.stage)),
    ):
        signature = (typeof(2**40),) * (1 + WORDS)
        return str(cuda.compile_ptx(grid(kernel), signature, cc=OLDEST, launch_bounds=BLOCK)[0])


def assemble(ptx: str, capability: tuple[int, int]) -> Assembled:
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_{}{}".format(*capability), "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        source = toolkit.for_linker(ptx, nvjitlink.version()[0]).encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        nvjitlink.get_info_log(linker, log)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        cause = " ".join(log.rstrip(b"\0").decode(errors="replace").split()) or error
        version = "{}.{}".format(*nvjitlink.version())
        raise Error(f"nvJitLink {version} cannot assemble a kernel: {cause}") from error
    finally:
        nvjitlink.destroy(linker)
    usage = (rb"(\d+) registers", rb"(\d+) bytes stack frame", rb"(\d+) bytes spill stores")
    return Assembled(bytes(cubin), *(max(map(int, re.findall(u, log)), default=0) for u in usage))


def machine_code(kernel: GridKernel, capability: tuple[int, int]) -> tuple[bytes, bytes]:
    """Return the name of the kernel's entry, and its code for one kind of GPU."""
    if capability < OLDEST:
        raise InputError(f"device='cuda' needs the compute capability {OLDEST}, not {capability}")
    sources = tuple(Path(__file__).with_name(name).read_bytes() for name in _GENERATORS)
    tools = metadata.version("numba-cuda"), metadata.version("cuda-bindings"), sources
    fingerprint = Fingerprint(kernel.stage, kernel.facts, capability, tools)
    path = cache.path_for(kernel.name, str(fingerprint))
    if (kept := cache.read(path)) is None:
        ptx = to_ptx(kernel)
        entry: str = re.findall(r"\.entry (\S+)\(", ptx)[0]
        kept = entry.encode() + b"\0" + assemble(ptx, capability).cubin
        cache.write(path, kept)
    name, _, cubin = kept.partition(b"\0")
    return name, cubin
