"""Runs references in a process of their own, since one may abort, hang or print."""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

_log = logging.getLogger(__name__)
_Answer = TypeVar("_Answer")


class RefusedError(Exception):
    """Why a reference gave no answer, as a phrase."""


class TooSlowError(RefusedError):
    pass


class Child:
    """One process for many calls. It is replaced when a call ends it."""

    def __init__(self) -> None:
        self._process: Any = None
        self._printed: Any = None

    def call(self, function: Callable[[], _Answer], seconds: float) -> _Answer:
        process = self._process or self._start()
        self._printed.seek(0)
        self._printed.truncate()
        deadline, is_late = time.monotonic() + seconds, False
        timer = threading.Timer(seconds, process.kill)
        timer.start()
        try:
            pickle.dump(function, process.stdin)
            process.stdin.flush()
            reason, answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            reason, answer = f"it crashed with status {process.wait()}", None
            self._process, is_late = None, time.monotonic() >= deadline
            _close_pipes(process)
        finally:
            timer.cancel()
        self._printed.seek(0)
        if printed := self._printed.read().decode(errors="replace").strip():
            _log.debug("The reference printed:\n%s", printed)
        if is_late:
            raise TooSlowError(f"it did not finish in {seconds} seconds")
        if reason:
            lines = [x for x in printed.splitlines() if not x.startswith(("INFO", "WARNING"))]
            raise RefusedError(_one_line(reason) + (f" ({_one_line(lines[0])})" if lines else ""))
        return answer

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            _close_pipes(self._process)
        if self._printed:
            self._printed.close()
        self._process = self._printed = None

    def _start(self) -> Any:
        self._printed = self._printed or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
        )
        return self._process


def _close_pipes(process: Any) -> None:
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            pipe.close()


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200].rstrip(".")


def serve() -> None:
    # Native code prints to the first descriptor, which must not reach the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        function = pickle.load(sys.stdin.buffer)
        try:
            result = "", function()
        except Exception as error:
            result = str(error) or type(error).__name__, None
        sys.stdout.flush()
        pickle.dump(result, answers)
        answers.flush()
