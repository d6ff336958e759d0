"""python -m tools.role_costs FOLDER ARCHITECTURE: what an error costs in each role of a layer.

It rounds all tensors of one role to q4_0, and prints the KL divergence for each unit of squared
relative error. `--size` goes by such figures where it may not run the model. ARCHITECTURE is
llama.cpp's name for it, such as LLAMA or GPT2.
"""

import re
import sys

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import fastops
from tests.checkpoints.smollm import TEXT


def _rounded(module):
    is_transposed = isinstance(module, Conv1D)
    x = module.weight.T if is_transposed else module.weight
    blocks = fastops.quantize_blocks(x.contiguous().numpy(), "q4_0", scale_rule="search")
    rounded = torch.from_numpy(fastops.dequantize_blocks(blocks, np.float32))
    return rounded.T if is_transposed else rounded


@torch.no_grad()
def main(folder, architecture):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    tokens = AutoTokenizer.from_pretrained(folder)(TEXT[:4000], return_tensors="pt").input_ids
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], 200)
    matrices = [name[:-7] for name, x in model.named_parameters() if x.ndim == 2]
    modules = {names.get_name(name): model.get_submodule(name) for name in matrices}
    last = model.config.num_hidden_layers - 1

    def predictions():
        return model(tokens[:, :256]).logits.log_softmax(-1)

    expected = predictions()
    roles = dict.fromkeys(re.sub(r"\d+", r"\\d+", name) for name in modules)
    for role in [*roles, r"blk.0\.", rf"blk.{last}\."]:
        originals = {m: m.weight.data for name, m in modules.items() if re.match(role, name)}
        errors = []
        for module, x in originals.items():
            module.weight.data = _rounded(module)
            errors.append(float((module.weight - x).square().sum() / x.square().sum()))
        divergence = float((expected.exp() * (expected - predictions())).sum(-1).mean())
        print(f"{role:28}{divergence / np.mean(errors):6.1f}", flush=True)
        for module, x in originals.items():
            module.weight.data = x


if __name__ == "__main__":
    main(*sys.argv[1:])
