"""Compile neural networks to plain C for microcontrollers, and validate them over serial.

The names in `__all__` and in `microdeploy.plugin` are the Python API. Other modules are internal.
"""

import importlib
from typing import TYPE_CHECKING

from microdeploy.errors import CheckError, DeviceError, InputError, MicrodeployError, ToolError
from microdeploy.version import __version__

__all__ = [
    "BoardInfo",
    "CheckError",
    "Deployment",
    "DeviceError",
    "Firmware",
    "Flashed",
    "Inferences",
    "InputError",
    "Library",
    "MicrodeployError",
    "OperatorInfo",
    "Profile",
    "Project",
    "Report",
    "Session",
    "TensorInfo",
    "ToolError",
    "ToolInfo",
    "Tuning",
    "Validation",
    "__version__",
    "list_boards",
    "list_operators",
    "list_tools",
]

if TYPE_CHECKING:
    from microdeploy.api.catalog import BoardInfo, OperatorInfo, list_boards, list_operators
    from microdeploy.api.deployment import Deployment
    from microdeploy.api.results import Firmware, Inferences, Library, Profile, Project, TensorInfo
    from microdeploy.api.session import Session
    from microdeploy.report.validation import Validation
    from microdeploy.stages.doctor import ToolInfo, list_tools
    from microdeploy.stages.flash import Flashed
    from microdeploy.stages.report import Report
    from microdeploy.stages.tune import Tuning
else:

    def __getattr__(name: str) -> object:
        """On first use, since NumPy and pydantic would triple the time of `microdeploy --help`."""
        parts = ("api.catalog", "api.results", "api.deployment", "stages.doctor")
        for part in parts if name in __all__ else ():
            module = importlib.import_module(f"{__name__}.{part}")
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
