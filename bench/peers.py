"""Turns a library's idiom into a contender.

An idiom takes the library, the operands as that library's arrays, and `out`, which may be None.
"""

import ctypes
import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench import machine
from bench.data import POISON, checked
from bench.model import Array, Contender, UnavailableError

Idiom = Callable[..., Any]
Operands = tuple[Array, ...]

NUMKONG_TYPES = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}


def library(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise UnavailableError(f"{name} is not installed")
    return importlib.import_module(name)


def on_device(contender: Contender, wait: Callable[[], Any]) -> Contender:
    """Many launches between two waits, so that the device is never idle."""
    return replace(contender, before=wait, after=wait, sample_seconds=0.01)


def _plain(name: str, idiom: Idiom, operands: Operands, out: Array | None) -> Contender:
    return Contender(partial(idiom, library(name), *operands, out), checked)


def _at(address: int, like: Array) -> Array:
    memory = (ctypes.c_char * like.nbytes).from_address(address)
    return np.frombuffer(memory, like.dtype).reshape(like.shape)


def _contiguous(array: Array) -> tuple[Array, bool]:
    """For libraries without strides: the array in memory, and whether to transpose it."""
    if not array.flags.forc:
        raise UnavailableError("strided operands")
    return (array, False) if array.flags.c_contiguous else (array.T, True)


def tensor(array: Array) -> Any:
    torch = library("torch")
    raw = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return raw.view(getattr(torch, array.dtype.name))


def _from_tensor(result: Any) -> Array:
    raw = result.contiguous().view(library("torch").uint8).cpu().numpy()
    return raw.view(str(result.dtype).removeprefix("torch."))


def cuda_torch() -> Any:
    torch = library("torch")
    if not torch.cuda.is_available():
        raise UnavailableError("PyTorch has no CUDA device")
    return torch


def _torch(
    idiom: Idiom, operands: Operands, out: Array | None, *, cuda: bool, compiled: bool
) -> Contender:
    torch = cuda_torch() if cuda else library("torch")
    tensors = [tensor(x).cuda() if cuda else tensor(x) for x in operands]
    target = None if out is None else tensor(out)
    if cuda and target is not None:
        target = torch.empty_like(target, device="cuda")
        target.view(torch.uint8).fill_(POISON)
    run = partial(idiom, torch, *tensors, target)
    if compiled:
        torch.compiler.reset()  # cases share idioms, and too many recompilations turn it off
        function = torch.compile(lambda *args: idiom(torch, *args), dynamic=False, fullgraph=True)
        run = partial(function, *tensors, target)
    contender = Contender(run, lambda result: checked(_first(result), _from_tensor))
    return on_device(contender, torch.cuda.synchronize) if cuda else contender


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def _cupy(idiom: Idiom, operands: Operands, out: Array | None) -> Contender:
    cupy = library("cupy")
    target = None
    if out is not None:
        target = cupy.empty(out.shape, out.dtype)
        target.view(np.uint8).fill(POISON)
    run = partial(idiom, cupy, *map(cupy.asarray, operands), target)
    contender = Contender(run, partial(checked, to_numpy=cupy.asnumpy))
    return on_device(contender, cupy.cuda.runtime.deviceSynchronize)


def _jax(idiom: Idiom, operands: Operands, out: Array | None) -> Contender:
    """JAX has no `out`, so it always allocates."""
    jax = library("jax")
    stored, flips = zip(*map(_contiguous, operands), strict=True)
    arrays = jax.block_until_ready([jax.device_put(x) for x in stored])

    @jax.jit
    def function(*args: Any) -> Any:
        views = [x.T if flip else x for x, flip in zip(args, flips, strict=True)]
        return idiom(jax.numpy, *views, None)

    return Contender(
        lambda: _first(function(*arrays)).block_until_ready(), lambda y: checked(np.asarray(y))
    )


def _numkong(idiom: Idiom, operands: Operands, out: Array | None) -> Contender:
    numkong = library("numkong")
    if machine.is_avx2_only():
        for name in numkong.get_capabilities().keys() - {"serial", "haswell"}:
            numkong.disable_capability(name)

    def wrap(array: Array) -> Any:
        kind = NUMKONG_TYPES.get(array.dtype.name, array.dtype.name)
        return numkong.from_pointer(
            array.ctypes.data, array.shape, kind, strides=array.strides, owner=array
        )

    def read(result: Any) -> Array:
        if out is not None:
            return checked(out)
        names = {short: name for name, short in NUMKONG_TYPES.items()}
        like = np.empty(result.shape, names.get(result.dtype, result.dtype))
        return checked(_at(result.data_ptr, like))

    target = None if out is None else wrap(out)
    return Contender(partial(idiom, numkong, *map(wrap, operands), target), read)


def _onnxruntime(idiom: Idiom, operands: Operands, out: Array | None) -> Contender:
    """The idiom takes `onnx` and input names, and gives a node and the type of its output "y"."""
    onnx, runtime = library("onnx"), library("onnxruntime")
    helper, code = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype
    stored, nodes, names = {}, [], []
    for i, operand in enumerate(operands):
        stored[f"x{i}"], flip = _contiguous(operand)
        names.append(f"t{i}" if flip else f"x{i}")
        nodes += [helper.make_node("Transpose", [f"x{i}"], [f"t{i}"])] if flip else []
    node, dtype = idiom(onnx, *names)
    inputs = [helper.make_tensor_value_info(k, code(x.dtype), x.shape) for k, x in stored.items()]
    output = helper.make_tensor_value_info("y", code(dtype), None)
    graph = helper.make_graph([*nodes, node], "bench", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = machine.threads()
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, x in stored.items():
        binding.bind_input(name, "cpu", 0, code(x.dtype), x.shape, x.ctypes.data)
    if out is not None:
        binding.bind_output("y", "cpu", 0, code(dtype), out.shape, out.ctypes.data)
        return Contender(partial(session.run_with_iobinding, binding), lambda _: checked(out))

    def allocating() -> Any:
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    return Contender(allocating, lambda y: checked(_at(y.data_ptr(), np.empty(y.shape(), dtype))))


Adapter = Callable[[Idiom, Operands, Array | None], Contender]

ON_HOST: dict[str, Adapter] = {
    "onnxruntime": _onnxruntime,  # first, since a new session's workers spin for a while
    "numpy": partial(_plain, "numpy"),
    "torch": partial(_torch, cuda=False, compiled=False),
    "torch.compile": partial(_torch, cuda=False, compiled=True),
    "jax": _jax,
    "numexpr": partial(_plain, "numexpr"),
    "bottleneck": partial(_plain, "bottleneck"),
    "numbagg": partial(_plain, "numbagg"),
    "scipy": partial(_plain, "scipy.special"),
    "opencv": partial(_plain, "cv2"),
    "numkong": _numkong,
}
ON_GPU: dict[str, Adapter] = {
    "torch": partial(_torch, cuda=True, compiled=False),
    "torch.compile": partial(_torch, cuda=True, compiled=True),
    "cupy": _cupy,
}
