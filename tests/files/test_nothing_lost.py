"""Edits and other files survive, and nothing stale or half-written passes for current."""

import errno
import itertools
import json
import os
import resource
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import microdeploy as api
from kit.checks import microdeploy, require_board
from kit.onnx_networks import OnnxGraph
from kit.small_models import dense_model
from microdeploy.files.output_folder import OutputFolder
from microdeploy.stages.build import build_firmware
from microdeploy.stages.run import open_session
from microdeploy.stages.settings import resolve_settings

OUT = Path("out")


@pytest.fixture
def model(_in_empty_folder):
    require_board("host")
    return dense_model(Path("net.tflite"))


def contents(folder=OUT):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def compiles(*arguments):
    return "Compiling" in microdeploy(*arguments, "-o", OUT).stderr


@contextmanager
def files_limited_to(size):
    """As a full disk does, this fails a write in the middle. Python ignores the signal."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_edits_and_other_files_survive_a_changed_model(model):
    microdeploy("generate", model, "-o", OUT, "--app=standalone")
    edited = ["app/main.c", "Makefile", "model/src/net_constants.c"]
    for name in [*edited, "app/mine.c", "model/src/mine.c"]:
        with (OUT / name).open("a") as file:
            file.write("\n\n")
    before = contents()
    dense_model(model, seed=1)
    message = microdeploy("generate", model, "-o", OUT, "--app=standalone").stderr
    after = contents()
    for name in ("app/main.c", "Makefile", "app/mine.c", "model/src/mine.c"):
        assert after[name] == before[name]
    assert after[f"{edited[2]}.edited"] == before[edited[2]] != after[edited[2]]
    assert "kept as net_constants.c.edited" in message


def test_a_new_name_removes_our_old_files_and_keeps_edited_ones(model):
    microdeploy("compile", model, "-o", OUT)
    (OUT / "src/net.c").write_text("mine")
    microdeploy("compile", model, "-o", OUT, "--name=other")
    assert {name: data for name, data in contents().items() if "net" in name} == {
        "src/net.c.edited": b"mine"
    }


def test_files_of_the_user_are_never_displaced(model):
    Path("CMakeLists.txt").write_text("project(mine)")
    before = contents(Path())
    message = microdeploy("compile", model, "-o", ".", status=2).stderr
    assert "did not write" in message and "CMakeLists.txt" in message
    assert contents(Path()) == before
    assert "in the way" in microdeploy("compile", model, "-o", "CMakeLists.txt", status=2).stderr


def test_quantize_keeps_a_model_of_the_user():
    g = OnnxGraph()
    g.save(Path("net.onnx"), g.dense(g.input(1, 4), 2, 4))
    np.save("data.npy", np.ones((2, 4)))
    Path("net_int8.onnx").write_text("mine")
    arguments = ("compile", "net.onnx", "--quantize=data.npy", "-o", ".")
    assert "would overwrite" in microdeploy(*arguments, status=2).stderr
    assert Path("net_int8.onnx").read_text() == "mine"


def test_line_ends_from_git_are_no_edit_and_a_damaged_record_loses_nothing(model):
    microdeploy("compile", model, "-o", OUT)
    (OUT / ".microdeploy.json").write_text("{")
    assert compiles("compile", model)
    for name, data in contents().items():
        (OUT / name).write_bytes(data.replace(b"\n", b"\r\n"))
    assert microdeploy("compile", model, "-o", OUT).stderr == ""
    (OUT / "metadata.json").write_text("[")
    assert "metadata.json is damaged" in microdeploy("compile", model, "-o", OUT, status=2).stderr


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_a_write_that_stops_at_any_step_leaves_no_mixture(failure, monkeypatch):
    old = {"a.c": "old", "b/b.c": "old", "gone.c": "old", "same.c": "same"}
    new = {"a.c": "new", "b/b.c": "new", "added.c": "new", "same.c": "same"}
    for step in itertools.count():
        folder, calls = OutputFolder(Path(f"out{step}")), itertools.count()
        folder.write(old, "old")

        def failing(function, step=step, calls=calls):
            def call(*arguments, **named):
                if "lock" not in str(arguments) and next(calls) == step:
                    raise failure
                return function(*arguments, **named)

            return call

        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", "unlink"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                folder.write(new, "new")
                break
            except (KeyboardInterrupt, api.ToolError):
                pass
        found = {name: data.decode() for name, data in contents(folder.path).items()}
        assert not {"old", "new"} <= set(found.values())
        assert found == old or not folder.is_current("old")
        assert found == new or not folder.is_current("new")
        folder.write(old, "old")
        assert {name: data.decode() for name, data in contents(folder.path).items()} == old
    assert step > 10


def test_a_full_disk_changes_nothing(model):
    np.save("in.npy", np.zeros((300, 16), np.int8))
    microdeploy("run", model, "-o", OUT, "--input=in.npy", "--output", OUT / "result.npz")
    before = contents()
    with files_limited_to(1000):
        arguments = ("--input=in.npy", "--output", OUT / "result.npz")
        assert "result.npz" in microdeploy("run", model, "-o", OUT, *arguments, status=3).stderr
        dense_model(model, outputs=5)
        assert "Cannot write" in microdeploy("build", model, "-o", OUT, status=3).stderr
    assert contents() == before and not list(OUT.rglob("*.part"))
    microdeploy("validate", model, "-o", OUT, "--samples=1")


def test_a_failed_build_leaves_no_image(model, monkeypatch):
    image = Path(microdeploy("build", model, "-o", OUT, "--json").json["firmware"])
    dense_model(model, seed=1)
    monkeypatch.setenv("EXTRA_CFLAGS", "-include absent.h")
    microdeploy("build", model, "-o", OUT, status=3)
    assert not image.exists()
    monkeypatch.delenv("EXTRA_CFLAGS")
    microdeploy("validate", model, "-o", OUT, "--samples=1")


def test_builds_at_once_in_one_folder_each_get_their_own_firmware(model):
    """Threads take the folder's lock as processes do, and need not each import TVM."""
    sample, results = np.arange(16, dtype=np.int8), {}
    models = [
        dense_model(Path(f"net{seed}.tflite"), outputs=3 + seed, seed=seed) for seed in (0, 1)
    ]
    expected = [api.Deployment(path).run(sample).samples[0][0].tolist() for path in models]

    def run(path):
        deployment = api.Deployment(path, name="net", out=OUT)
        results[path] = [deployment.run(sample).samples[0][0].tolist() for _ in range(2)]

    threads = [threading.Thread(target=run, args=[path]) for path in models]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert [results.get(path) for path in models] == [[answer] * 2 for answer in expected]
    assert not list(OUT.rglob("*.edited"))


def test_an_image_that_another_build_replaced_is_built_again(model):
    settings = resolve_settings(model, needs_board=True, out=OUT)
    firmware = build_firmware(settings)
    microdeploy("build", dense_model(Path("other.tflite"), outputs=9), "-o", OUT)
    with open_session(firmware, settings) as session:
        assert session.run([np.zeros((1, 16), np.int8)])[0].size == 4


def test_any_change_compiles_again_and_nothing_else_does(model, monkeypatch):
    plugin = 'from microdeploy.plugin import Plugin\nplugin = Plugin("own")\n'
    Path("own.py").write_text(plugin)
    arguments = ["compile", model]
    changes = ["--optimize=ram", "--separate-io", "--cpu=cortex-m0", "--max-ram=1M", "--name=n"]
    for option in [*changes, "--constants-section=.c", "--microtvm-api", "--plugin=own.py"]:
        arguments.append(option)
        assert compiles(*arguments) and not compiles(*arguments), option
    Path("own.py").write_text(f"{plugin}# changed\n")
    assert compiles(*arguments)
    times = model.stat()
    os.utime(dense_model(model, seed=1), ns=(times.st_atime_ns, times.st_mtime_ns))
    assert compiles(*arguments)
    (OUT / "src/n.c").unlink()
    assert compiles(*arguments)
    monkeypatch.setattr("microdeploy.stages.compile.installation_digest", lambda: "another version")
    assert compiles(*arguments) and not compiles(*arguments)


def test_a_changed_board_file_or_chip_source_builds_again(model):
    def build(word, number):
        Path("chip.c").write_text(
            "#include <stdio.h>\n__attribute__((constructor)) static void greet(void)\n"
            f'{{ printf("{word} %d;", NUMBER); fflush(stdout); __builtin_exit(0); }}\n'
        )
        table = f'baremetal = {{ sources = ["chip.c"], defines.NUMBER = {number} }}'
        Path("own.toml").write_text(f'extends = "host"\n{table}\n')
        printed = microdeploy("build", model, "--board=own.toml", "--json").stdout
        return subprocess.check_output(Path(json.loads(printed)["firmware"]).resolve(), text=True)

    assert [build("one", 1), build("one", 2), build("two", 2)] == ["one 1;", "one 2;", "two 2;"]
