"""Builds vLLM's own model for a folder, and loads its weights, without a GPU.

The parsing of the config, the choice of each layer's scheme, the parameters and their loaders are
vLLM's own. Only the choice of kernels is replaced, and no kernel is run.
"""

import contextlib
import functools
import importlib
import os
import pkgutil
import re
import tempfile
from pathlib import Path
from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file

_H100 = 90  # the compute capability that is assumed


def _kernel(*args, **kwargs):
    kernel = MagicMock(__name__="kernel")
    kernel.input_quant_key.return_value = None
    return kernel


def _replace_kernels():
    from vllm.model_executor.layers.quantization import compressed_tensors as package

    names = [info.name for info in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in [*names, "vllm.model_executor.layers.quantization.mxfp4"]:
        with contextlib.suppress(ImportError):  # some are for other makers' GPUs
            module = importlib.import_module(name)
            for key in list(vars(module)):
                if re.fullmatch(r"init_\w+_kernel|choose_mp_linear_kernel|expose_input_\w+", key):
                    setattr(module, key, _kernel)
                elif key == "select_wna16_moe_backend":
                    # On an H100 it has Marlin, its one kernel for experts with a scale a row.
                    marlin = module.WNA16MoEBackend.MARLIN, MagicMock()
                    setattr(module, key, lambda *args, marlin=marlin, **kwargs: marlin)
                elif key == "check_moe_marlin_supports_config":
                    setattr(module, key, lambda *args, **kwargs: True)
                elif re.fullmatch(r"select_\w+_moe_backend", key):
                    setattr(module, key, lambda *args, **kwargs: (MagicMock(), MagicMock()))


@functools.cache
def start():
    """Returns a scratch folder, which lasts as long as the process."""
    scratch = tempfile.TemporaryDirectory()
    os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_LOGGING_LEVEL="CRITICAL")
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_CACHE_ROOT=scratch.name)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", VLLM_HOST_IP="127.0.0.1")
    from vllm.model_executor.models import registry
    from vllm.platforms import current_platform

    registry._run_in_subprocess = lambda function: function()
    type(current_platform).check_and_update_config = classmethod(lambda *args: None)
    _replace_kernels()
    for name in ("gelu_quick", "gelu_new", "gelu_fast"):  # layers look them up as they are made
        setattr(torch.ops._C, name, _kernel)
    config = _config_class()
    config._check_scheme_supported = staticmethod(
        lambda least, error=True, match_exact=False: (
            least == _H100 if match_exact else least <= _H100
        )
    )
    choose = config.get_quant_method

    def noting_the_name(self, layer, prefix):
        layer.name_in_config = prefix
        return choose(self, layer, prefix)

    config.get_quant_method = noting_the_name
    return scratch


def _config_class():
    from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors

    return compressed_tensors.CompressedTensorsConfig


def classes():
    """The names of the classes that vLLM has a model for."""
    start()
    from vllm.model_executor.models import ModelRegistry

    return set(ModelRegistry.get_supported_archs())


def load(path, tensors=None, dtype="bfloat16", **overrides):
    """A float parameter that no tensor fills is NaN, since vLLM does not report it."""
    scratch = start()
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.layers import rotary_embedding
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    config = EngineArgs(
        model=str(path),
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=64,
        dtype=dtype,
        compilation_config={"custom_ops": ["none"]},
        hf_overrides=overrides,
        distributed_executor_backend="uni",
    ).create_engine_config()
    with set_current_vllm_config(config):
        if not torch.distributed.is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{scratch.name}/0", 0, "gloo")
        distributed.destroy_model_parallel()
        distributed.ensure_model_parallel_initialized(1, 1)
        rotary_embedding._ROPE_DICT.clear()
        with set_default_torch_dtype(getattr(torch, dtype)):
            model = initialize_model(config)
        for parameter in model.parameters():
            if parameter.dtype in (torch.bfloat16, torch.float32) and not parameter.is_meta:
                parameter.data.fill_(torch.nan)
        if tensors is None:
            files = sorted(Path(path).glob("*.safetensors"))
            tensors = {name: x for file in files for name, x in load_file(file).items()}
        model.load_weights(iter(tensors.items()))
    return model
