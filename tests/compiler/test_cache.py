"""Whatever happens to the cache costs at most a rebuild."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dc_compile.cli.main import main
from dc_compile.compiler import cache, inductor_folder, variants
from dc_compile.kernels.ops import Kernels
from tests import support


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "dc_compile"


class Builder:
    calls = 0

    def __call__(self):
        self.calls += 1
        return b"content"

    def fetch(self, key="key"):
        path = cache.fetch("thing", key, ".bin", self)
        assert path.read_bytes() == b"content"
        return path


def test_built_once_for_each_key_in_a_private_folder(root):
    builder = Builder()
    assert builder.fetch() == builder.fetch() != builder.fetch("other")
    assert builder.calls == 2
    assert builder.fetch().is_relative_to(root)
    assert root.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [b"", b"conten", b"kontent"])
def test_a_damaged_entry_is_rebuilt(damage):
    builder = Builder()
    builder.fetch().write_bytes(damage)
    builder.fetch()
    builder.fetch()
    assert builder.calls == 2


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk(root, monkeypatch, code):
    write = Path.write_bytes

    def fail(path, content):
        if not path.is_relative_to(root):
            return write(path, content)
        write(path, content[:2])
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert not Builder().fetch().is_relative_to(root)
    assert cache.usage()[cache.PROGRAMS] == (0, 0)


def test_a_folder_that_cannot_be_made(root):
    root.write_text("in the way")
    assert not Builder().fetch().is_relative_to(root)


@pytest.mark.parametrize("fault", ["open to others", "foreign"])
def test_an_untrusted_folder_is_not_read(root, monkeypatch, fault, capsys):
    builder = Builder()
    builder.fetch()
    if fault == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: root.stat().st_uid + 1)
    else:
        root.chmod(0o777)
    assert not builder.fetch().is_relative_to(root)
    assert builder.calls == 2
    main(["cache"])
    assert "Not in use" in capsys.readouterr().out


def start_slow_build(seconds):
    code = (
        "import time; from dc_compile.compiler import cache\n"
        f"def build(): print('building', flush=True); time.sleep({seconds}); return b'content'\n"
        "cache.fetch('thing', 'key', '.bin', build)"
    )
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"building\n"
    return process


def test_a_second_process_waits_for_the_first():
    builder = Builder()
    with start_slow_build(0.5):
        builder.fetch()
    assert builder.calls == 0


def test_a_build_killed_half_way():
    with start_slow_build(60) as process:
        process.send_signal(signal.SIGKILL)
    builder = Builder()
    builder.fetch()
    assert builder.calls == 1


def test_the_command_shows_and_clears(root, capsys):
    Builder().fetch()
    (root / "notes.txt").write_text("not ours")
    assert main(["cache"]) == 0
    assert f"{root}\n  programs: 1 files" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0
    assert [path.name for path in root.iterdir()] == ["notes.txt"]


def test_inductor_moves_in_unless_the_user_chose_a_folder(root, monkeypatch):
    for before, after in [(inductor_folder.default_cache_dir(), root / "inductor"), ("/my", "/my")]:
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", before)
        inductor_folder.adopt.__wrapped__()
        assert os.environ["TORCHINDUCTOR_CACHE_DIR"] == str(after)


def test_a_truncated_library_never_reaches_the_loader(root, monkeypatch):
    whole = Path(torch._C.__file__).read_bytes()
    place = cache.folder(cache.INDUCTOR) / "ab"
    place.mkdir()
    for name, content in [("whole", whole), ("cut", whole[:2000]), ("empty", b"")]:
        (place / f"{name}.so").write_bytes(content)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", inductor_folder.default_cache_dir())
    inductor_folder.adopt.__wrapped__()
    assert [path.name for path in place.iterdir()] == ["whole.so"]


def test_tuning_picks_the_fastest_variant_and_remembers_it(monkeypatch):
    def clock(operation, calls):
        timed.append(operation.__self__.products)
        return {"torch": 2.0, "onednn": 1.0}[timed[-1]]

    def predict(seed):
        model = support.build(seed=seed).compile(mode="max-autotune")
        model.predict(support.molecules())

    def program(task, held, batch):
        chosen.append(task.kernels)
        return task

    timed, chosen = [], []
    monkeypatch.setattr(variants, "_seconds", clock)
    monkeypatch.setattr(variants, "for_inductor", lambda *_: Kernels())
    monkeypatch.setattr("dc_compile.compiler.programs.AheadOfTime", program)
    for seed in range(2):
        monkeypatch.setattr("dc_compile.compiler.programs._programs", {})
        timed.clear()
        predict(seed)
        assert set(timed) == ({"torch", "onednn"} if seed == 0 else set())
    assert chosen == [Kernels("onednn", "torch")] * 2


@pytest.mark.slow
def test_a_new_process_after_every_file_was_damaged(root, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    code = (
        "from tests.support import *; from tests.runtime import test_generic as generic\n"
        "torch.manual_seed(0); module = torch.nn.PReLU()\n"
        "model = generic.Mine(module, None).compile(defer=False, fallback='error')\n"
        "print(model.predict(generic.table()).sum(), model.compile_status.compiled)"
    )
    first = support.run_python(code)
    files = [path for path in root.rglob("*") if path.is_file()]
    assert any(path.suffix == ".so" for path in files)
    for path in files:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert support.run_python(code) == first
    assert first.endswith("True")
