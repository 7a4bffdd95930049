"""Runs microdeploy as a user would, but in this process, so that TVM is imported only once."""

import io
import json
import os
import shutil
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from microdeploy import cli, list_tools

ROOT = Path(__file__).resolve().parents[1]
MODELS_VARIABLE = "MICRODEPLOY_TEST_MODELS"


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def microdeploy(*arguments, status=0):
    """Run a command, and check its exit status."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        result = Result(cli.run([*map(str, arguments)]), out.getvalue(), err.getvalue())
    assert result.status == status, f"status {result.status}\n{result.stdout}\n{result.stderr}"
    return result


def compiled(model, *options, out="library"):
    """Compile into `out`. Returns the library's metadata."""
    microdeploy("compile", model, "-o", out, *options, "-v")
    return json.loads(Path(out, "metadata.json").read_text())


def missing(reason):
    """A missing tool is a skip at a desk, and a failure in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


_READY_BOARDS = set()


def require_board(board):
    if board not in _READY_BOARDS:
        for finding in list_tools(board=board):
            if finding.problem and finding.required:
                missing(finding.problem)
        _READY_BOARDS.add(board)


def public_model(name):
    """A file of the collection of public models, such as `benchmark/ad01_int8.tflite`."""
    if not os.environ.get(MODELS_VARIABLE):
        pytest.skip(f"{MODELS_VARIABLE} does not name the folder of public models")
    return Path(os.environ[MODELS_VARIABLE]) / name


def assert_matches_reference(model, board="host", *options, samples=4):
    """Validate against the outside reference. Returns the library's metadata."""
    require_board(board)
    out = Path.cwd() / f"{Path(model).stem}-{board}"
    microdeploy(
        "validate", model, "--board", board, "-o", out, "--samples", samples, *options, "-v"
    )
    return json.loads((out / "model/metadata.json").read_text())


def kernels_of(metadata):
    return [function["kernel"] for function in metadata["functions"]]


def validated(model, board="host", *options):
    """Validate with the default number of samples. Returns the verdict and the metadata."""
    require_board(board)
    out = Path.cwd() / f"{Path(model).stem}-{board}"
    result = microdeploy("validate", model, "--board", board, "-o", out, "--json", *options, "-v")
    return result.json, json.loads((out / "model/metadata.json").read_text())


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program):
            missing(f"{program} is not installed")
