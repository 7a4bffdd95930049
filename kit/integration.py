"""Starts pytest and CMake as a user would, but with this checkout's microdeploy."""

import os
import subprocess
import sys

from kit.checks import ROOT, microdeploy


def pytest_in_child(*arguments, status=0, **environment):
    """Returns what it printed. Ours is the only plug-in, whether or not it is installed."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "pytest_microdeploy", *arguments],
        env={
            **{key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")},
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(ROOT),
            **environment,
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def cmake_arguments():
    return [f"-Dmicrodeploy_DIR={microdeploy('--cmake-dir').stdout.strip()}"]
