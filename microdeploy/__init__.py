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
    from microdeploy.api.catalog import (
        BoardInfo,
        OperatorInfo,
        ToolInfo,
        list_boards,
        list_operators,
        list_tools,
    )
    from microdeploy.api.deployment import Deployment
    from microdeploy.api.results import (
        Firmware,
        Flashed,
        Inferences,
        Library,
        Profile,
        Project,
        Report,
        TensorInfo,
        Tuning,
        Validation,
    )
    from microdeploy.api.session import Session
else:

    def __getattr__(name: str) -> object:
        """On first use, since NumPy and pydantic would triple the time of `microdeploy --help`."""
        for part in ("results", "session", "deployment", "catalog") if name in __all__ else ():
            module = importlib.import_module(f"{__name__}.api.{part}")
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
