"""A computer without memory or disk is named as the cause, with status 3."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, require_board
from kit.small_models import dense_model
from microdeploy import InputError, ToolError
from microdeploy.stages import compile as compile_stage

NO_MEMORY, NO_DISK = "error: This computer ran out of memory", "error: A disk is full"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limits and devices")


def wrapped(error, cause):
    error.__cause__ = cause
    return error


@on_linux
@pytest.mark.parametrize("megabytes", [60, 130, 350])
def test_under_a_real_limit(megabytes):
    line = f'ulimit -v {megabytes * 1024}; exec "$0" -m microdeploy compile "$1"'
    command = ["sh", "-c", line, sys.executable, dense_model(Path("net.tflite"))]
    # Each thread of NumPy's BLAS takes memory, and there is one for each core.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 3 and NO_MEMORY in done.stderr


@pytest.mark.parametrize(
    ("error", "expected", "status"),
    [
        (MemoryError(), NO_MEMORY, 3),
        (RuntimeError("std::bad_alloc"), NO_MEMORY, 3),
        (RuntimeError("can't start new thread"), NO_MEMORY, 3),
        (ImportError("libx.so: failed to map segment from shared object"), NO_MEMORY, 3),
        (
            wrapped(ToolError("Cannot run cc."), OSError(errno.ENOMEM, "Cannot allocate memory")),
            NO_MEMORY,
            3,
        ),
        (wrapped(InputError("The file is damaged."), MemoryError()), NO_MEMORY, 3),
        (OSError(errno.ENOSPC, "No space left on device"), NO_DISK, 3),
        (OSError(errno.ENOENT, "No usable temporary directory found"), NO_DISK, 3),
        (InputError("out of memory.csv is not text."), "error: out of memory.csv", 2),
        (KeyError("x"), "This is a bug", 3),
    ],
    ids=repr,
)
def test_however_it_surfaces(error, expected, status, monkeypatch):
    def fail(_settings):
        raise error

    monkeypatch.setattr(compile_stage, "library_files", fail)
    assert expected in microdeploy("compile", dense_model(Path("net.tflite")), status=status).stderr


def test_a_sound_array_that_finds_no_memory_is_not_called_damaged(monkeypatch):
    np.save("x.npy", np.zeros(16, np.int8))

    def fail(_file):
        raise MemoryError

    monkeypatch.setattr(np.lib.format, "read_array", fail)
    assert NO_MEMORY in microdeploy("run", "net.tflite", "--input", "x.npy", status=3).stderr


@on_linux
@pytest.mark.parametrize(
    ("failure", "expected"),
    [("kill -KILL $$", NO_MEMORY), ("echo x | cat >/dev/full; exit 1", NO_DISK)],
)
def test_a_compiler_that_runs_short(failure, expected, monkeypatch):
    require_board("host")
    path = os.environ["PATH"]
    Path("bin").mkdir()
    for name in ("cc", "gcc"):
        script = f'case "$*" in *model/src*) {failure};; esac\nPATH="{path}" exec {name} "$@"\n'
        Path("bin", name).write_text(f"#!/bin/sh\n{script}")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{path}")
    monkeypatch.setenv("LC_ALL", "C")
    assert expected in microdeploy("build", dense_model(Path("net.tflite")), status=3).stderr
