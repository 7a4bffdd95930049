"""The first reference of each model format, without a new process for each model."""

import faulthandler
import importlib
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

from microdeploy.validate.references import RUNTIMES


class Reference:
    """One child process for many models, replaced when a model makes it abort."""

    def __init__(self):
        self.child = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.child:
            self.child.shutdown()

    def run(self, job):
        self.child = self.child or ProcessPoolExecutor(1, get_context("fork"), _silence)
        try:
            return self.child.submit(_ask, job).result()
        except BrokenProcessPool:
            self.child = None
            raise RuntimeError("it aborted") from None


def _ask(job):
    try:
        return importlib.import_module(RUNTIMES[job.model.suffix[1:]][0].module).run(job)
    except Exception as error:
        raise RuntimeError(str(error)) from None


def _silence():
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
