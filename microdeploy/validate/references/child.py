"""Runs a reference in a process of its own, since one may abort, hang or print."""

import importlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from importlib import util
from pathlib import Path

from microdeploy.files.saving import replace_file
from microdeploy.validate.references.runtime import Expected, Job, Runtime

_log = logging.getLogger(__name__)

_SECONDS_TO_START = 120
_SECONDS_PER_SAMPLE = 30


class RefusedError(Exception):
    """Why a reference gave no answer, as a phrase."""


def run_in_child(runtime: Runtime, job: Job) -> Expected:
    if util.find_spec(runtime.package) is None:
        raise RefusedError("it is not installed")
    timeout = _SECONDS_TO_START + _SECONDS_PER_SAMPLE * len(job.samples)
    with tempfile.TemporaryDirectory(prefix="microdeploy-") as folder:
        answer = Path(folder, "answer")
        code = f"from {__name__} import serve; serve()"
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-c", code, runtime.module, answer],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                input=pickle.dumps(job),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired as error:
            raise RefusedError(f"it did not finish in {timeout} seconds") from error
        result = pickle.loads(answer.read_bytes()) if answer.exists() else None
    printed = child.stdout.decode(errors="replace").strip()
    if printed:
        _log.debug("%s printed:\n%s", runtime.title, printed)
    if isinstance(result, Expected):
        return result
    lines = [line for line in printed.splitlines() if not line.startswith(("INFO", "WARNING"))]
    reason = result or f"it crashed with status {child.returncode}"
    raise RefusedError(_one_line(reason) + (f" ({_one_line(lines[0])})" if lines else ""))


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200].rstrip(".")


def serve() -> None:
    module, answer = sys.argv[1:]
    try:
        result = importlib.import_module(module).run(pickle.load(sys.stdin.buffer))
    except Exception as error:
        result = str(error) or type(error).__name__
    replace_file(Path(answer), pickle.dumps(result))
