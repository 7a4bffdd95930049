"""Compile neural networks to plain C for microcontrollers, and validate them over serial.

The names in `__init__.pyi` and in `microdeploy.plugin` are the Python API. The rest is internal.
"""

import lazy_loader

# On first use, since NumPy and pydantic would triple the time of `microdeploy --help`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
