"""A stand-in for NVIDIA's driver, so that all but the GPU itself is tested where there is none.

Its functions are C function pointers with the signatures of cuda.h, so arguments are packed as for
the real one. Its device memory is the host's, and it runs each launch at once on an OpenCL device
that shares that memory. Its "PTX" is a kernel's OpenCL source.
"""

# ruff: noqa: N802 - the methods have the driver's names

import ctypes
import struct
import threading
import time
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint

import numpy as np
import pyopencl as cl

from fastops._backends.opencl import private_api

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 3, 201, 400
_HANDLE = c_size_t
_NEW = POINTER(c_size_t)
_SIGNATURES = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [_NEW, c_int],
    "cuCtxGetCurrent": [_NEW],
    "cuCtxPushCurrent_v2": [_HANDLE],
    "cuCtxPopCurrent_v2": [_NEW],
    "cuModuleLoadData": [_NEW, c_char_p],
    "cuModuleGetFunction": [_NEW, _HANDLE, c_char_p],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, _HANDLE],
    "cuLaunchKernelEx": [_HANDLE, _HANDLE, POINTER(c_size_t), _HANDLE],
    "cuEventCreate": [_NEW, c_uint],
    "cuEventRecord": [_HANDLE, _HANDLE],
    "cuEventSynchronize": [_HANDLE],
    "cuEventElapsedTime": [POINTER(c_float), _HANDLE, _HANDLE],
    "cuEventDestroy_v2": [_HANDLE],
    "cuStreamWaitEvent": [_HANDLE, _HANDLE, c_uint],
    "cuStreamSynchronize": [_HANDLE],
    "cuStreamIsCapturing": [_HANDLE, POINTER(c_int)],
    "cuMemAlloc_v2": [_NEW, c_size_t],
    "cuMemFree_v2": [_HANDLE],
    "cuMemcpyHtoDAsync_v2": [_HANDLE, _HANDLE, c_size_t, _HANDLE],
    "cuMemcpyDtoHAsync_v2": [_HANDLE, _HANDLE, c_size_t, _HANDLE],
}
_ERROR_TEXT = b"a planted error"


class _Thread(threading.local):
    def __init__(self):
        self.contexts = [0]


class FakeDriver:
    def __init__(self, queue, build):
        self._queue, self._build = queue, build
        self._objects = {}
        self.thread = _Thread()
        self.log = []  # the work enqueued, as (kind, stream, ...)
        self.failures = {}  # by function, the code that it returns
        self.capturing = set()  # streams
        self.uploads = []  # the host address and size of each
        self.crashes = []
        self._downloads = []  # Like the real ones, these may wait until the host does.
        for name, parameters in _SIGNATURES.items():
            pointer = ctypes.CFUNCTYPE(c_int, *parameters)(self._checked(name))
            # Like a library's function, this one knows nothing of its parameters.
            untyped = ctypes.cast(pointer, ctypes.CDLL(None)._FuncPtr)
            setattr(self, name, untyped)

    def _checked(self, name):
        anywhere = name.startswith(("cuInit", "cuGet", "cuDevice", "cuCtx", "cuEventDestroy"))
        method = getattr(self, "_" + name.removesuffix("_v2"))

        def function(*args):
            if name in self.failures:
                return self.failures[name]
            if not (anywhere or self.thread.contexts[-1]):
                return INVALID_CONTEXT
            try:
                return method(*args) or 0
            except Exception as error:  # ctypes would print it, and return anything
                self.crashes.append(error)
                return INVALID_VALUE

        return function

    def _new(self, result, thing):
        result[0] = id(thing)
        self._objects[id(thing)] = thing

    @staticmethod
    def context_of(ordinal):
        return (1 << 40) + ordinal  # more than an int holds

    def _cuInit(self, flags):
        return INVALID_VALUE * bool(flags)

    def _cuGetErrorString(self, code, result):
        result[0] = _ERROR_TEXT

    def _cuDeviceGet(self, result, ordinal):
        result[0] = ordinal

    def _cuDevicePrimaryCtxRetain(self, result, device):
        result[0] = self.context_of(device)

    def _cuCtxGetCurrent(self, result):
        result[0] = self.thread.contexts[-1]

    def _cuCtxPushCurrent(self, context):
        self.thread.contexts.append(context)

    def _cuCtxPopCurrent(self, result):
        result[0] = self.thread.contexts.pop()

    def _cuModuleLoadData(self, result, text):
        self._new(result, [self._build(text.decode()), self.thread.contexts[-1]])

    def _cuModuleGetFunction(self, result, module, name):
        program, context = self._objects[module]
        self._new(result, [cl.Kernel(program, name.decode()), context, threading.Lock()])

    def _cuFuncGetAttribute(self, result, attribute, function):
        result[0] = 256

    def _cuLaunchKernelEx(self, config, function, parameters, extra):
        fields = struct.unpack("7IPPI", ctypes.string_at(config, struct.calcsize("7IPPI")))
        blocks, _, _, threads, _, _, _, stream, _, _ = fields
        assert (fields[1:3], fields[4:7], fields[8:], extra) == ((1, 1), (1, 1, 0), (0, 0), 0)
        kernel, context, lock = self._objects[function]
        if context != self.thread.contexts[-1]:
            return INVALID_HANDLE
        first = ctypes.string_at(parameters[0], parameters[1] - parameters[0])
        addresses = [c_size_t.from_address(parameters[i]).value for i in range(1, kernel.num_args)]
        if len(first) == 8:  # no layout is that short, so it is the address of one
            addresses.insert(0, *struct.unpack("P", first))
        # The OpenCL driver works in the host's memory, and checks no bounds.
        flags = cl.mem_flags.USE_HOST_PTR
        buffers = [
            cl.Buffer(self._queue.context, flags, hostbuf=(ctypes.c_char * 1).from_address(address))
            for address in addresses
        ]
        with lock:
            if len(first) > 8:
                private_api.set_bytes_argument(kernel, 0, first)
            for index, buffer in enumerate(buffers, kernel.num_args - len(buffers)):
                kernel.set_arg(index, buffer)
            cl.enqueue_nd_range_kernel(self._queue, kernel, (blocks * threads,), (threads,)).wait()
        self.log.append(("launch", stream))
        return 0

    def _cuEventCreate(self, result, flags):
        self._new(result, {})

    def _cuEventRecord(self, event, stream):
        self._objects[event].update(stream=stream, time=time.perf_counter())

    def _cuEventSynchronize(self, event):
        self.log.append(("host waits", self._objects[event]["stream"]))

    def _cuEventElapsedTime(self, result, start, end):
        result[0] = 1e3 * (self._objects[end]["time"] - self._objects[start]["time"])

    def _cuEventDestroy(self, event):
        del self._objects[event]

    def _cuStreamWaitEvent(self, stream, event, flags):
        self.log.append(("wait", stream, self._objects[event]["stream"]))

    def _cuStreamIsCapturing(self, stream, result):
        result[0] = stream in self.capturing

    def _cuMemAlloc(self, result, size):
        memory = np.empty(size + 256, np.uint8)
        result[0] = address = memory.ctypes.data + -memory.ctypes.data % 256
        self._objects[address] = memory

    def _cuMemFree(self, address):
        del self._objects[address]

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(target, source, size)
        self.uploads.append((source, size))
        self.log.append(("upload", stream))

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._downloads.append((stream, target, ctypes.string_at(source, size)))
        self.log.append(("download", stream))

    def _cuStreamSynchronize(self, stream):
        for download in [x for x in self._downloads if x[0] == stream]:
            self._downloads.remove(download)
            _, target, data = download
            ctypes.memmove(target, data, len(data))
        self.log.append(("host waits", stream))
