"""Compile neural networks to plain C for microcontrollers, and validate them over serial."""

from microdeploy.version import __version__

__all__ = ["__version__"]
