"""What each kernel leaves behind, in the process and in the cache folder."""

import os

import pytest

from fastops import _storage
from tests.support import run_python

# Like most kernels, it has a vector of constants, which lies in a section of its own.
SOURCE = """
define i64 @entry(i64 %i) nounwind {
  %x = extractelement <4 x i64> <i64 11, i64 22, i64 33, i64 NUMBER>, i64 %i
  ret i64 %x
}
"""

MANY = (
    f"SOURCE = {SOURCE!r}\n"
    + """
import ctypes, psutil, sys
from fastops import _storage
from fastops._backends.cpu import compiler, jit

def used():
    with open("/proc/self/maps") as maps:
        return len(maps.readlines()), psutil.Process().memory_info().rss

name, number = "n" * len(f"fastops_{_storage.digest()}"), 0x0123_4567_89AB_CDEF
source = SOURCE.replace("NUMBER", str(number)).replace("entry", name)
model = compiler.from_ir(source, simplify_first=True)

def copy(symbol, i):
    renamed = model.replace(name.encode(), symbol.encode())
    return renamed.replace(number.to_bytes(8, "little"), i.to_bytes(8, "little"))

_storage.store_code = lambda key, code: None
count, call = int(sys.argv[1]), ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
addresses = []
for i in range(count + 20):
    if i == 20:
        before = used()
    if i < 2000:
        addresses.append(jit.compile_ir("many", SOURCE.replace("NUMBER", str(i))))
    else:  # compiling takes 10 ms, so the rest are copies of one object, with their own names
        addresses += jit._cached("many", str(i), lambda symbol: copy(symbol, i))
mappings, size = (new - old for new, old in zip(used(), before))
print(mappings, size)
assert mappings < count / 8 and size < count * 40_000, (mappings, size)
assert [call(address)(3) for address in addresses] == list(range(count + 20))
"""
)


@pytest.mark.parametrize("count", [200, pytest.param(100_000, marks=pytest.mark.full)])
def test_kernels_share_mappings_and_keep_little_memory(count):
    run_python("-c", MANY, str(count))


def test_a_leftover_folder_does_not_stop_the_trimming(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_storage, "_MAX_CODE_FILES", 3)
    folder = tmp_path / "kernels"
    (folder / "leftover").mkdir(parents=True)
    (folder / "leftover" / "half").touch()
    (folder / "vanished").symlink_to("nowhere")
    for age, name in enumerate(["leftover", "vanished", "a", "b", "c", "d"]):
        if len(name) == 1:
            _storage.store_code(name, b"code")
        os.utime(folder / name, (age, age), follow_symlinks=False)
    _storage.store_code("e00", b"code")
    assert sorted(path.name for path in folder.iterdir()) == ["c", "d", "e00"]
