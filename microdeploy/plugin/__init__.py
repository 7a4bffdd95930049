"""Bring your own kernel or accelerator. The names below are the whole interface."""

from microdeploy.plugin.interface import Kernel, Plugin, Target
from microdeploy.plugin.layers import Add, Conv, Dense, Operator, Pool, Softmax, Tensor

__all__ = [
    "Add",
    "Conv",
    "Dense",
    "Kernel",
    "Operator",
    "Plugin",
    "Pool",
    "Softmax",
    "Target",
    "Tensor",
]
