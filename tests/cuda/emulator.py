"""Stands in for NVIDIA's driver, and runs on the CPU the LLVM code that was compiled for a GPU.

Unlike Numba's simulator, this exercises the types, the layouts and the driver calls of the real
path. Threads run one after another and work is done at once, so it shows no race and no speed.
"""

import ctypes
import functools
import itertools
import re
import sys
import zlib
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
from cuda.bindings import driver as api

from worldbatch.runtime.cuda import compiler, dlpack, gpu
from worldbatch.runtime.cuda.device import BLOCK

OK = api.CUresult.CUDA_SUCCESS

_RUNTIME = """
@block = internal global i32 0
@thread = internal global i32 0
define i32 @sreg.ctaid.x() {{ %v = load i32, ptr @block  ret i32 %v }}
define i32 @sreg.tid.x() {{ %v = load i32, ptr @thread  ret i32 %v }}
define i32 @sreg.ntid.x() {{ ret i32 {block} }}
define i32 @finitef(float %x) {{
  %d = fsub float %x, %x  %b = fcmp ord float %d, %d  %r = zext i1 %b to i32  ret i32 %r
}}
define float @fast_fdividef(float %x, float %y) {{ %r = fdiv float %x, %y  ret float %r }}
declare i64 @time(ptr)
define i64 @globaltimer() {{ %s = call i64 @time(ptr null)  %n = shl i64 %s, 30  ret i64 %n }}
declare void @"{entry}"(i64, i64, i64, i64, i64, i64)
define void @run(i32 %threads, i64 %n, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e) {{
start:
  br label %loop
loop:
  %left = phi i32 [%threads, %start], [%index, %loop]
  %index = sub i32 %left, 1
  %x = udiv i32 %index, {block}  store i32 %x, ptr @block
  %y = urem i32 %index, {block}  store i32 %y, ptr @thread
  call void @"{entry}"(i64 %n, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e)
  %more = icmp ne i32 %index, 0
  br i1 %more, label %loop, label %end
end:
  ret void
}}
"""  # backwards, so that a kernel which relies on the CPU's order of rows shows it
# No GPU has it, so the kernel cache keeps the code of GPUs apart from that with this runtime.
CAPABILITY = 100 + zlib.crc32(_RUNTIME.encode()) % 2**30
_C_LIBRARY = ctypes.cdll.ucrtbase if sys.platform == "win32" else ctypes.CDLL(None)
_RUN = ctypes.CFUNCTYPE(None, ctypes.c_int32, *[ctypes.c_int64] * 6)


def _machine():
    llvm.initialize_native_target(), llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=0, jit=True)


def _for_this_cpu(modules):
    entry = re.search(r'define (?:ptx_kernel )?void @"?([\w$.]+)"?\(', modules[0])[1]
    whole = llvm.parse_assembly(_RUNTIME.format(entry=entry, block=BLOCK))
    for text in modules:
        text = re.sub(r"(?m)^(target |!nvvm|@\"?llvm\.used).*$", "", text)
        text = re.sub(r"llvm\.nvvm\.read\.ptx\.|__nv_(fast_(?!fdiv))?|ptx_kernel ", "", text)
        if "tanh.approx" in text:  # numba-cuda writes this one as PTX
            text = re.sub(r'asm +"tanh.approx.*"=f,f"', "@tanhf", text)
            text += "\ndeclare float @tanhf(float)"
        if "globaltimer" in text:
            text = re.sub(r'asm +sideeffect +"mov.u64 .*"=l"', "@globaltimer", text)
            text += "\ndeclare i64 @globaltimer()"
        whole.link_in(llvm.parse_assembly(text))
    wanted = [each.name for each in whole.functions if each.is_declaration]
    assert [
        n for n in wanted if not (re.match(r"llvm\.(?!nvvm)", n) or hasattr(_C_LIBRARY, n))
    ] == []
    return _machine().emit_object(whole)


def _launcher(function, threads, parameters):
    pointers = (ctypes.POINTER(ctypes.c_int64) * 6).from_address(parameters)
    return functools.partial(_RUN(int(function)), threads, *(each[0] for each in pointers))


class Emulator:
    """Each public method is a function of the driver, and returns its results but for the status.

    Attributes:
        log: The name and the arguments of every call.
        captures: The launches so far, by each stream that a test says is being captured.
        taken: The live allocations, by address.
        foreign: The sizes of the buffers that a test says another library has lent, by address.
    """

    def __init__(self):
        self.log, self.taken, self.capacity, self.captures = [], {}, 2**33, {}
        self.version, self.handles, self.foreign = api.CUDA_VERSION, set(), {}
        self._numbers, self._checked, self._pinned = itertools.count(1000), set(), {}

    def install(self, patch):
        for name in (each for each in vars(Emulator) if each.startswith("cu")):
            patch.setattr(api, name, self._standing_in_for(name))
        made = {}

        def keep_ir(modules, **options):
            made["code"] = _for_this_cpu(modules)
            return b".entry run("

        patch.setattr("numba.cuda.cudadrv.nvvm.compile_ir", keep_ir)
        patch.setattr(compiler, "assemble", lambda *_: SimpleNamespace(cubin=made["code"]))
        # Its memory is the host's, so torch's CPU tensors can play the part of those on a GPU.
        borrow = dlpack.from_dlpack
        patch.setattr(dlpack, "CUDA", dlpack.CPU)
        patch.setattr(dlpack, "from_dlpack", lambda array, stream: borrow(array, None))
        gpu.context.cache_clear()

    def uninstall(self):
        gpu.context.cache_clear(), gpu._function.cache_clear()

    def calls(self):
        """Return the names of the calls so far, and forget them."""
        names, self.log = [name for name, _ in self.log], []
        return names

    def _standing_in_for(self, name):
        real = getattr(api, name)

        def call(*arguments):
            if (kinds := (name, *map(type, arguments))) not in self._checked:
                try:  # the real binding converts its arguments before it misses the driver
                    real(*arguments)
                except RuntimeError:
                    self._checked.add(kinds)
            self.log.append((name, arguments))
            return OK, *(getattr(self, name)(*arguments) or ())

        return call

    def _new(self):
        self.handles.add(handle := next(self._numbers))
        return (handle,)

    def _queue(self, stream, work):
        self.captures[stream].append(work) if stream in self.captures else work()

    def _inside(self, address, nbytes):
        sizes = self.foreign | {at: len(each) for at, each in self.taken.items()}
        assert any(0 <= address - at <= size - nbytes for at, size in sizes.items())
        return address

    def _nothing(self, *arguments):
        pass

    def _destroy(self, handle):
        self.handles.remove(handle)

    cuInit = cuCtxPushCurrent = cuCtxPopCurrent = cuCtxSynchronize = _nothing
    cuEventRecord = cuEventQuery = cuStreamWaitEvent = cuStreamSynchronize = _nothing
    cuEventDestroy = cuGraphDestroy = cuGraphExecDestroy = _destroy

    def cuDriverGetVersion(self):
        return (self.version,)

    def cuDeviceGetCount(self):
        return (1,)

    def cuDeviceGet(self, index):
        return (api.CUdevice(index),)

    def cuDevicePrimaryCtxRetain(self, device):
        return (api.CUcontext(1),)

    def cuDeviceGetAttribute(self, kind, device):
        return (CAPABILITY,)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return (mode,)

    def cuMemGetInfo(self):
        return self.capacity - sum(map(len, self.taken.values())), self.capacity

    def cuMemAlloc(self, nbytes):
        block = np.full(nbytes, 0xA5, np.uint8)
        self.taken[block.ctypes.data] = block
        return (api.CUdeviceptr(block.ctypes.data),)

    def cuMemFree(self, address):
        self.taken.pop(address).fill(0xA5)

    def cuMemAllocHost(self, nbytes):
        block = np.full(nbytes, 0xA5, np.uint8)
        self._pinned[block.ctypes.data] = block
        return (block.ctypes.data,)

    def cuMemFreeHost(self, address):
        self._pinned.pop(address).fill(0xA5)

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        ctypes.memset(self._inside(address, nbytes), value, nbytes)

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        ctypes.memmove(self._inside(target, nbytes), source, nbytes)

    def cuMemcpyDtoH(self, target, source, nbytes):
        ctypes.memmove(target, source, nbytes)

    def cuModuleLoadData(self, code):
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _ENGINES.append(engine)
        return (api.CUmodule(len(_ENGINES)),)

    def cuModuleGetFunction(self, module, name):
        return (api.CUfunction(_ENGINES[int(module) - 1].get_function_address(name.decode())),)

    def cuLaunchKernel(self, function, blocks, _y, _z, threads, _v, _w, _shared, stream, words, _):
        self._queue(stream, _launcher(function, blocks * threads, words))

    def cuEventCreate(self, flags):
        return self._new()

    def cuStreamIsCapturing(self, stream):
        return (api.CUstreamCaptureStatus(stream in self.captures),)

    def cuGraphCreate(self, flags):
        _GRAPHS[(graph := self._new())[0]] = []
        return graph

    def cuGraphAddKernelNode(self, graph, after, count, node):
        work = _GRAPHS[graph]
        assert list(map(int, after[:count])) == [len(work)] * bool(work)
        threads = node.gridDimX * node.gridDimY * node.gridDimZ
        threads *= node.blockDimX * node.blockDimY * node.blockDimZ
        work.append(_launcher(node.func, threads, node.kernelParams))
        return (api.CUgraphNode(len(work)),)

    def cuGraphInstantiate(self, draft, flags):
        _GRAPHS[(graph := self._new())[0]] = _GRAPHS.pop(draft)
        return graph

    def cuGraphLaunch(self, graph, stream):
        assert stream not in self.captures
        for work in _GRAPHS[graph]:
            work()


_ENGINES, _GRAPHS = [], {}
