"""Nothing is lost, and bad files get one clear line."""

import json
import os
import resource
import signal
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from fastops import FastopsError, checkpoints
from fastops._staging import staged
from fastops.checkpoints import _writer
from tests.checkpoints.support import (
    INDEX,
    assert_refused,
    contents,
    llama,
    load,
    read_json,
    run,
    run_in_a_process,
    weights,
    write_folder,
    write_gguf,
    write_json,
)
from tests.support import refused

SHARD = "model-00002-of-00002.safetensors"
CONVERT = "convert in out --to float16"


@pytest.fixture(autouse=True)
def a_source(in_a_folder_with_small_tasks):
    write_folder("in", llama(32, 64), shards=2)


@pytest.fixture(params=[("in", "out"), (f"in/{SHARD}", "out.safetensors")], ids=["folder", "file"])
def over_an_old_target(request):
    """A command line, which must leave every file as it was."""
    source, target = request.param
    run(f"convert {source} {target} --to float32")
    before = contents()
    yield f"convert {source} {target} --to float16 --force"
    assert contents() == before


def signalled(number, handler):
    """The signal comes when the first tensor has been written."""
    return (
        f"import signal, tqdm; signal.signal({number:d}, signal.{handler})\n"
        f"tqdm.tqdm.update = lambda *_: signal.raise_signal({number:d})"
    )


def test_a_full_disk_leaves_nothing(over_an_old_target):
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (3000, 3000))"
    done, target = run_in_a_process(limit, over_an_old_target), over_an_old_target.split()[2]
    assert done.returncode == 1
    assert done.stderr == f"Error: {target} was not written: File too large\n"


@pytest.mark.parametrize(
    ("number", "handler", "status"),
    [
        (signal.SIGINT, "default_int_handler", 1),
        (signal.SIGTERM, "SIG_DFL", 143),
        (signal.SIGHUP, "SIG_DFL", 129),
    ],
)
def test_a_signal_leaves_nothing(over_an_old_target, number, handler, status):
    assert run_in_a_process(signalled(number, handler), over_an_old_target).returncode == status


def test_a_rerun_removes_what_a_killed_run_left():
    killed = "import os, tqdm; tqdm.tqdm.update = lambda *_: os.kill(os.getpid(), 9)"
    assert run_in_a_process(killed, CONVERT).returncode == -9
    assert list(Path().glob(".fastops-*/partial"))
    run(CONVERT)
    assert sorted(os.listdir()) == ["in", "out"]


def test_a_run_leaves_another_that_is_still_going():
    with staged(Path("other"), overwrite=False) as partial:
        partial.write_text("half")
        run(CONVERT)
    assert Path("other").read_text() == "half"


@pytest.mark.parametrize("how", ["renamed", "rewritten"])
def test_a_source_that_changes_during_the_run_is_noticed(how, monkeypatch):
    run_all = _writer._run_all

    def change_and_run(*arguments):
        tensors = {name: -x for name, x in load(f"in/{SHARD}").items()}
        save_file(tensors, "new.safetensors", {"format": "pt"})
        os.utime("new.safetensors", ns=(0, os.stat(f"in/{SHARD}").st_mtime_ns))
        if how == "renamed":  # its size and time are those of the old file
            os.replace("new.safetensors", f"in/{SHARD}")
        else:
            Path("in", SHARD).write_bytes(Path("new.safetensors").read_bytes())
        run_all(*arguments)

    os.utime(f"in/{SHARD}", (1, 1))
    monkeypatch.setattr(_writer, "_run_all", change_and_run)
    with refused(ValueError, SHARD, "changed while"):
        checkpoints.convert("in", "out", "float16")
    assert not os.path.exists("out")


def test_names_reach_the_terminal_as_text():
    name = "\x1b]0;title\x07\x9b\r\u202e.weight"
    save_file({name: weights(2, 128)}, "a.safetensors")
    save_file({name: np.full((2, 128), np.nan, np.float32)}, "nan.safetensors")
    lines = ["quantize a.safetensors b.safetensors --scheme int8", "inspect b.safetensors"]
    lines += ["compare a.safetensors b.safetensors", "inspect a.safetensors --json"]
    for line in lines:
        output = run(line).output
        assert "title" in output and output.replace("\n", "").isprintable()
    assert_refused("quantize nan.safetensors c.safetensors --scheme int8", r"\x1b]0;title\x07")


@pytest.mark.parametrize("encoding", ["utf-8:strict", "ascii", "cp1252"])
def test_any_name_can_be_printed_in_any_encoding(encoding, monkeypatch):
    name = os.fsdecode(b"caf\xe9.safetensors")
    save_file({"語.weight": weights(2, 32, dtype=np.float32)}, "a.safetensors")
    os.rename("a.safetensors", name)
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    done = run_in_a_process("", f"convert {name} 2{name} --to float16")
    assert done.returncode == 0 and "2caf" in done.stdout, done.stderr


@pytest.mark.parametrize("target", ["a\0b", "x" * 300, "loop/out", "nowhere/out"])
def test_a_path_that_cannot_exist_is_refused(target):
    os.symlink("loop", "loop")
    with pytest.raises(FastopsError):
        checkpoints.convert("in", target, "float16")
    with pytest.raises(FastopsError):
        checkpoints.inspect(target)


def test_a_file_that_cannot_be_opened_is_not_called_missing():
    script = (
        "import os, resource, fastops.checkpoints as c, fastops; c.open('in')\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir('/dev/fd')) + 1,) * 2)\n"
        "try: c.open('in')\n"
        "except fastops.FastopsError as error: raise SystemExit(str(error))"
    )
    assert "Too many open files" in run_in_a_process(script, "").stderr


def test_nohup_is_obeyed():
    assert run_in_a_process(signalled(signal.SIGHUP, "SIG_IGN"), CONVERT).returncode == 0
    assert load("out").keys() == load("in").keys()


def test_a_signal_between_the_two_renames_leaves_the_new_folder():
    run("convert in out --to float32")
    prelude = (
        "import pathlib, signal; rename = pathlib.Path.rename\n"
        "pathlib.Path.rename = lambda *a: (rename(*a), signal.raise_signal(signal.SIGTERM))[0]"
    )
    assert run_in_a_process(prelude, f"{CONVERT} --force").returncode == 143
    assert sorted(os.listdir()) == ["in", "out"]
    assert {x.dtype.name for x in load("out").values()} == {"float16"}


def test_a_target_that_does_not_open_is_not_kept(monkeypatch):
    monkeypatch.setattr(_writer, "_write_json", lambda path, _: path.write_text("{"))
    assert_refused(CONVERT, "out was not written", "would not open")


def test_any_thread_may_write():
    with ThreadPoolExecutor() as pool:
        pool.submit(checkpoints.convert, "in", "out", "float16").result()
    assert load("out").keys() == load("in").keys()


def test_force_keeps_permissions():
    run("convert in out --to float32")
    run(f"convert in/{SHARD} out.safetensors --to float32")
    modes = {"out": 0o750, f"out/{SHARD}": 0o640, "out.safetensors": 0o600}
    for path, mode in modes.items():
        os.chmod(path, mode)
    assert_refused(CONVERT, "--force")
    run(f"{CONVERT} --force")
    run(f"convert in/{SHARD} out.safetensors --to float16 --force")
    assert {path: os.stat(path).st_mode & 0o777 for path in modes} == modes
    assert {x.dtype.name for x in load("out").values()} == {"float16"}


@pytest.mark.parametrize(
    "files",
    [
        ["notes.txt"],
        ["config.json"],
        ["lora.safetensors", "notes.txt"],
        ["config.json", "model.safetensors", "thesis.tex"],
        ["config.json", "model.safetensors", "src/main.py"],
    ],
)
def test_force_removes_only_a_checkpoint(files):
    for file in files:
        Path("out", file).parent.mkdir(parents=True, exist_ok=True)
        Path("out", file).write_text("precious")
    assert_refused(f"{CONVERT} --force", "not a checkpoint")


def test_an_empty_folder_is_filled():
    os.mkdir("out")
    run(CONVERT)
    assert load("out").keys() == load("in").keys()


def test_the_source_is_never_written():
    os.symlink("in", "link")
    for target, cause in (("in", "same"), ("link", "same"), (".", "holds"), ("in/a", "inside")):
        assert_refused(f"convert in {target} --to float16 --force", cause)
    os.mkdir("links")
    for name in os.listdir("in"):
        os.symlink(f"../in/{name}", f"links/{name}")
    assert_refused("convert links in --to float16 --force", "holds")


def test_the_target_is_of_the_kind_of_the_source():
    assert_refused("convert in out.safetensors --to float16", "source is a folder")
    assert_refused(f"convert in/{SHARD} out --to float16", ".safetensors")


def test_a_hubs_cache_of_links():
    os.makedirs("snapshots/main")
    for name in os.listdir("in"):
        os.symlink(f"../../in/{name}", f"snapshots/main/{name}")
    run("convert snapshots/main out --to float16")
    assert load("out").keys() == load("in").keys()
    assert not any(path.is_symlink() for path in Path("out").iterdir())


def test_other_files_are_copied_but_not_other_weights():
    copied = ["tokenizer.json", "LICENSE", "2_Dense/pytorch_model.bin", ".gitattributes"]
    for name in [*copied, "pytorch_model.bin", "onnx/model.onnx", "SHA256SUMS", ".git/HEAD"]:
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).write_text(name)
    assert "SHA256SUMS, onnx, pytorch_model.bin" in run(CONVERT).stderr
    files = {str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file()}
    assert {name for name in files if "safetensors" not in name} == {"config.json", *copied}
    assert all(Path("out", name).read_text() == name for name in copied)


@pytest.mark.parametrize("name", ["../other.safetensors", "..\\other.safetensors", "absolute"])
def test_an_index_cannot_lead_outside(name):
    save_file({"w": weights(2, 2)}, "other.safetensors")
    name = os.path.abspath("other.safetensors") if name == "absolute" else name
    write_json(f"in/{INDEX}", {"weight_map": {"w": name}})
    assert_refused(CONVERT, "outside its folder")


def test_what_is_missing_is_named():
    index = read_json(f"in/{INDEX}")
    write_json(f"in/{INDEX}", {"weight_map": index["weight_map"] | {"extra": SHARD}})
    assert_refused(CONVERT, SHARD, "lacks extra")
    os.remove(f"in/{SHARD}")
    assert_refused(CONVERT, f"lacks the shard {SHARD}")
    os.remove(f"in/{INDEX}")
    assert_refused(CONVERT, f"lacks the shard {SHARD}")
    with pytest.raises(FileNotFoundError, match="nowhere") as caught:
        checkpoints.open("nowhere")
    assert isinstance(caught.value, FastopsError)


@pytest.mark.parametrize("file", ["config.json", INDEX])
@pytest.mark.parametrize(
    "text", ["", "{", "[]", "[" * 100_000], ids=["empty", "cut", "list", "deep"]
)
def test_bad_json_is_refused(file, text):
    Path("in", file).write_text(text)
    assert_refused(CONVERT, file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_script_and_json_as_editors_save_it(encoding):
    write_folder("模型 ü", {"слой.weight": weights(4, 32), "b": weights(3)}, shards=2, name="größe")
    for file in ("config.json", INDEX):
        path = Path("模型 ü", file)
        text = json.dumps(read_json(path), ensure_ascii=False, indent="\t")
        path.write_text(text, encoding=encoding, newline="\r\n")
    run("convert '模型 ü' 出力 --to float16")
    assert read_json("出力/config.json")["name"] == "größe"
    assert read_json(f"出力/{INDEX}")["weight_map"].keys() == {"слой.weight", "b"}


def gguf_start(tensors, keys):
    return struct.pack("<4sIQQ", b"GGUF", 3, tensors, keys)


PAST_THE_LIMIT = {
    "config.json": b"{",
    "big.safetensors": struct.pack("<Q", 150_000_000) + b"{",
    "tensors.gguf": gguf_start(2**40, 0),
    "keys.gguf": gguf_start(0, 2**40),
    "name.gguf": gguf_start(0, 1) + struct.pack("<Q", 150_000_000),
    "vocabulary.gguf": gguf_start(0, 1) + struct.pack("<QcIIQ", 1, b"k", 9, 8, 2**24),
}


@pytest.mark.parametrize("name", PAST_THE_LIMIT)
def test_a_header_past_the_limit_is_refused(name):
    with open(f"in/{name}", "wb") as file:
        file.write(PAST_THE_LIMIT[name])
        file.truncate(200_000_000)
    source, target = ("in", "out") if name == "config.json" else (f"in/{name}", name)
    with pytest.raises(ValueError, match=r"past the limit|too large"):
        checkpoints.convert(source, target, "float16")


def test_a_damaged_gguf_file_is_refused_or_opens():
    write_gguf("in.gguf", {"a": weights(2, 32), "b": weights(8, dtype=np.float32)})
    whole = Path("in.gguf").read_bytes()
    for size in range(len(whole)):
        Path("in.gguf").write_bytes(whole[:size])
        with refused(ValueError, "in.gguf"):
            checkpoints.open("in.gguf")
    outcomes = set()
    for place in range(len(whole)):
        Path("in.gguf").write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            outcomes.add(len(checkpoints.open("in.gguf")))
        except FastopsError:
            outcomes.add("refused")
    assert outcomes == {2, "refused"}


@pytest.mark.parametrize("size", [400_000_000, pytest.param(10**10, marks=pytest.mark.full)])
def test_memory_does_not_grow_with_a_tensor(size):
    entry = {"dtype": "F32", "shape": [size // 4000, 1000], "data_offsets": [0, size]}
    header = json.dumps({"a.weight": entry}).encode()
    with open("in.safetensors", "wb") as file:  # of zeros, in a sparse file
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + size)
    # Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
    prelude = (
        "import atexit, fastops; fastops.config(threads=2); atexit.register(lambda:"
        " print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
    )
    done = run_in_a_process(prelude, "convert in.safetensors out.safetensors --to bfloat16")
    written = os.path.getsize("out.safetensors")
    os.remove("out.safetensors")
    assert written == pytest.approx(size / 2, abs=200)
    assert int(done.stdout.split()[-1]) * 1024 < min(size, 2**30)
