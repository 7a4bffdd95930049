"""Kernels for any CPU, SIMD or not."""

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.portable import add, direct
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.pool import Pool

GENERATORS = (
    Generator(Conv, direct.applies, direct.conv),
    Generator(Pool, direct.applies, direct.pool),
    Generator(Add, add.applies, add.generate),
)
