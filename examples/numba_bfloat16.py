"""A numba kernel on bfloat16: the mean of each bag of embeddings, stored as fp8.

numba has no such types, so the arrays cross as their codes, and the loop decodes and encodes them.
"""

import numba
import numpy as np

import fastops
from fastops.numba import decode, encode


@numba.njit(parallel=True)
def embedding_bags(table, tokens, starts, out):
    for bag in numba.prange(len(out)):
        total = np.zeros(table.shape[1], np.float32)
        for token in tokens[starts[bag] : starts[bag + 1]]:
            for j in range(len(total)):
                total[j] += decode(table[token, j], fastops.bfloat16)
        count = np.float32(starts[bag + 1] - starts[bag])
        for j in range(len(total)):
            out[bag, j] = encode(total[j] / count, fastops.float8_e4m3fn, saturate=True)


random = np.random.default_rng(0)
table = fastops.cast(random.standard_normal((5000, 256), np.float32), fastops.bfloat16)
starts = np.cumsum([0, *random.integers(1, 20, 1000)])
tokens = random.integers(0, len(table), starts[-1])

bags = np.empty((1000, 256), fastops.float8_e4m3fn)
embedding_bags(table.view(np.uint16), tokens, starts, bags.view(np.uint8))

means = [rows.mean(axis=0) for rows in np.split(table[tokens].astype(np.float32), starts[1:-1])]
print(f"{np.mean(bags == np.array(means).astype(bags.dtype)):.1%} of the results equal NumPy's")
