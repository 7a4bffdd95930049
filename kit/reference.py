"""The references of each model format, without a new process for each model."""

import faulthandler
import importlib
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

from microdeploy.validate.references import RUNTIMES

# After this, a reference counts as hung.
_SECONDS = 120


class Reference:
    """One child process for many models, replaced when a model makes it abort."""

    def __init__(self):
        self.child = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.child:
            self.child.shutdown()

    def run(self, job, choice=0):
        """`choice` counts from the format's first reference."""
        self.child = self.child or ProcessPoolExecutor(1, get_context("fork"), _silence)
        try:
            return self.child.submit(_ask, job, choice).result()
        except BrokenProcessPool:
            self.child = None
            raise RuntimeError("it aborted") from None


def _ask(job, choice):
    signal.alarm(_SECONDS)
    try:
        return importlib.import_module(RUNTIMES[job.model.suffix[1:]][choice].module).run(job)
    except Exception as error:
        raise RuntimeError(str(error)) from None
    finally:
        signal.alarm(0)


def _silence():
    faulthandler.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
