"""A stand-in for NVIDIA's driver library, underneath the real cuda.bindings and Numba.

    python -m pytest -p tests.fake_libcuda -m gpu

runs the GPU tests through `CudaDriver` with no GPU: two pretend devices whose kernels run in the
PTX executor. That checks each call's arguments as they arrive in C, and the context that it is
made in. It says nothing of what a real driver does with them. Needs Linux and a linker, and a
process of its own, since the library cannot be unloaded.
"""

import ctypes
import itertools
import subprocess
import tempfile
import threading
import traceback
from ctypes import c_char_p, c_int, c_size_t, c_uint
from pathlib import Path

import llvmlite.binding as llvm

from phikit.kernels.cpu.machine import host
from tests.executor import Kernel, Memory

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 201, 400
NOT_READY, UNKNOWN = 600, 999
CAPACITY = 80 << 30
FIRST_CONTEXT = 0xC000

# The bindings find all other functions through this one.
_LLVM_IR = """
@resolve = global ptr null
define i32 @cuGetProcAddress_v2(ptr %name, ptr %function, i32 %version, i64 %flags, ptr %status) {
  %resolve = load ptr, ptr @resolve
  %result = call i32 %resolve(ptr %name, ptr %function)
  ret i32 %result
}
"""

word = c_size_t
"""A pointer, a handle or a size."""


class Status(Exception):
    """An error code for the caller."""


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Status(status)


def store(kind, address, value):
    kind.from_address(address).value = value


class _Stack(threading.local):
    def __init__(self):
        self.contexts = []


class FakeCuda:
    """The methods that start with `cu` are annotated with their parameters in cuda.h."""

    def __init__(self):
        self.memory = Memory()
        self.allocations = {}  # Pointer -> device.
        self.pools = {}  # Handle -> device.
        self.release_thresholds = {}
        self.streams = {}  # Handle -> device.
        self.events = {}  # Handle -> stream, or None before it is recorded.
        self.unfinished = set()  # Events happen when the host next waits.
        self.ptx = {}  # Cubin -> PTX, as only the assembler's input can be run here.
        self.log = []
        self._objects = {}
        self._handles = itertools.count(0x10000, 16)
        self._stack = _Stack()

    @property
    def contexts(self):
        return self._stack.contexts

    @property
    def device(self):
        require(self.contexts, INVALID_CONTEXT)
        return self.contexts[-1] - FIRST_CONTEXT

    def _check_stream(self, stream):
        require(self.device == self.streams.get(stream) or stream in (0, 1, 2), INVALID_HANDLE)

    def _new(self, out, table, value):
        table[handle := next(self._handles)] = value
        store(word, out, handle)

    def cuInit(self, flags: c_uint):
        require(flags == 0)

    def cuDriverGetVersion(self, out: word):
        store(c_int, out, 13000)

    def cuGetProcAddress(self, name: c_char_p, out: word, version: c_int, flags: word, found: word):
        _resolve(name, out)
        store(c_int, found, 0)

    def cuDeviceGetCount(self, out: word):
        store(c_int, out, 2)

    def cuDeviceGet(self, out: word, ordinal: c_int):
        require(ordinal in (0, 1))
        store(c_int, out, ordinal)

    def cuDeviceGetAttribute(self, out: word, attribute: c_int, device: c_int):
        store(c_int, out, {16: 132, 75: 9, 76: 0}.get(attribute, 0))

    def cuDeviceGetName(self, out: word, length: c_int, device: c_int):
        ctypes.memmove(out, b"Pretend H100\0junk", 17)

    def cuDeviceGetUuid(self, out: word, device: c_int):
        ctypes.memset(out, device, 16)

    def cuDevicePrimaryCtxRetain(self, out: word, device: c_int):
        store(word, out, FIRST_CONTEXT + device)

    def cuDevicePrimaryCtxRelease(self, device: c_int):
        require(device in (0, 1))

    def cuCtxPushCurrent(self, context: word):
        require(context - FIRST_CONTEXT in (0, 1), INVALID_CONTEXT)
        self.contexts.append(context)

    def cuCtxPopCurrent(self, out: word):
        require(self.contexts, INVALID_CONTEXT)
        store(word, out, self.contexts.pop())

    def cuCtxSetCurrent(self, context: word):
        self.contexts[-1:] = [context] if context else []

    def cuCtxGetCurrent(self, out: word):
        store(word, out, self.contexts[-1] if self.contexts else 0)

    def cuCtxGetDevice(self, out: word):
        store(c_int, out, self.device)

    def cuMemGetInfo(self, free: word, total: word):
        store(word, free, CAPACITY)
        store(word, total, CAPACITY)

    def cuMemPoolCreate(self, out: word, properties: word):
        kind, handle_types, location_type, device = (c_int * 4).from_address(properties)
        require((kind, handle_types, location_type) == (1, 0, 1))
        self._new(out, self.pools, device)

    def cuMemPoolSetAttribute(self, pool: word, attribute: c_int, value: word):
        require(attribute == 4)
        self.release_thresholds[self.pools[pool]] = word.from_address(value).value

    def cuMemAlloc(self, out: word, nbytes: word):
        require(nbytes <= CAPACITY, OUT_OF_MEMORY)
        self.allocations[pointer := self.memory.allocate(nbytes)] = self.device
        store(word, out, pointer)

    def cuMemFree(self, pointer: word):
        require(self.allocations.pop(pointer, None) is not None)
        self.memory.free(pointer)

    def cuMemAllocFromPoolAsync(self, out: word, nbytes: word, pool: word, stream: word):
        self._check_stream(stream)
        require(self.pools[pool] == self.device)
        self.cuMemAlloc(out, nbytes)

    def cuMemFreeAsync(self, pointer: word, stream: word):
        self._check_stream(stream)
        self.cuMemFree(pointer)

    def cuPointerGetAttribute(self, out: word, attribute: c_int, pointer: word):
        region = self.memory.regions.below(pointer)
        require(attribute == 9 and region and pointer < region.base + region.size)
        store(c_int, out, self.allocations[region.base])

    def cuMemcpyHtoD(self, destination: word, source: word, nbytes: word):
        self.memory.write(destination, ctypes.string_at(source, nbytes))

    def cuMemcpyDtoH(self, destination: word, source: word, nbytes: word):
        ctypes.memmove(destination, self.memory.read(source, nbytes).tobytes(), nbytes)

    def cuMemcpyHtoDAsync(self, destination: word, source: word, nbytes: word, stream: word):
        self._check_stream(stream)
        self.cuMemcpyHtoD(destination, source, nbytes)

    def cuMemcpyDtoHAsync(self, destination: word, source: word, nbytes: word, stream: word):
        self._check_stream(stream)
        self.cuMemcpyDtoH(destination, source, nbytes)

    def cuStreamCreate(self, out: word, flags: c_uint):
        self._new(out, self.streams, self.device)

    def cuStreamDestroy(self, stream: word):
        del self.streams[stream]

    def cuStreamSynchronize(self, stream: word):
        self._check_stream(stream)
        self.unfinished.clear()
        self.log.append(("synchronize", stream))

    def cuEventCreate(self, out: word, flags: c_uint):
        require(self.contexts, INVALID_CONTEXT)
        self._new(out, self.events, None)

    def cuEventRecord(self, event: word, stream: word):
        self._check_stream(stream)
        require(event in self.events, INVALID_HANDLE)
        self.events[event] = stream
        self.unfinished.add(event)

    def cuEventQuery(self, event: word):
        require(event in self.events, INVALID_HANDLE)
        require(event not in self.unfinished, NOT_READY)

    def cuEventDestroy(self, event: word):
        del self.events[event]

    def cuStreamWaitEvent(self, stream: word, event: word, flags: c_uint):
        self._check_stream(stream)
        self.log.append(("wait", stream, self.events[event]))

    def cuModuleLoadData(self, out: word, image: word):
        cubins = sorted(self.ptx, key=len)
        found = next(cubin for cubin in cubins if ctypes.string_at(image, len(cubin)) == cubin)
        self._new(out, self._objects, (self.device, self.ptx[found]))

    def cuModuleGetFunction(self, out: word, module: word, name: c_char_p):
        device, ptx = self._objects[module]
        self._new(out, self._objects, (device, Kernel(ptx, name.decode())))

    def cuLaunchKernel(
        self,
        function: word,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: word,
        parameters: word,
        extra: word,
    ):
        self._check_stream(stream)
        device, kernel = self._objects[function]
        require(device == self.device, INVALID_HANDLE)
        require(shared_bytes == extra == 0)
        pointers = (word * len(kernel.parameter_sizes)).from_address(parameters)
        arguments = list(map(ctypes.string_at, pointers, kernel.parameter_sizes))
        kernel.launch(self.memory, (grid_x, grid_y, grid_z), (block_x, block_y, block_z), arguments)
        self.log.append(("launch", stream))


installed: FakeCuda | None = None
_callbacks = {}


def _as_c_function(method):
    def call(*arguments):
        try:
            method(*arguments)
        except Status as status:
            return status.args[0]
        except Exception:
            traceback.print_exc()
            return UNKNOWN
        return 0

    return ctypes.CFUNCTYPE(c_int, *method.__annotations__.values())(call)


def _resolve(name: c_char_p, out: word):
    def missing():
        raise NotImplementedError(f"the stand-in has no {name.decode()}")

    if name not in _callbacks:
        _callbacks[name] = _as_c_function(getattr(installed, name.decode(), missing))
    store(word, out, ctypes.cast(_callbacks[name], ctypes.c_void_p).value)


_resolver = _as_c_function(_resolve)


def pytest_configure(config):
    global installed
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        code = path.with_name("stub.o")
        code.write_bytes(host().target_machine().emit_object(llvm.parse_assembly(_LLVM_IR)))
        subprocess.run(["ld", "-shared", "-soname", path.name, code, "-o", path], check=True)
        library = ctypes.CDLL(str(path))  # Whoever asks for that name now gets this one.
    installed = FakeCuda()
    word.in_dll(library, "resolve").value = ctypes.cast(_resolver, ctypes.c_void_p).value

    from phikit.arrays.cuda_driver import CudaDriver

    load = CudaDriver.load

    def load_with_ptx(driver, binary):
        installed.ptx[binary.cubin] = binary.ptx
        return load(driver, binary)

    CudaDriver.load = load_with_ptx
