"""Kernels for Helium (MVE), as assembly that needs only its integer instructions."""

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.helium import add, conv, pool
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.pool import Pool

GENERATORS = (
    Generator(Conv, conv.is_plain_depthwise, conv.depthwise),
    Generator(Conv, conv.is_int8_image, conv.convolution),
    Generator(Add, add.applies, add.generate),
    Generator(Pool, pool.applies, pool.generate),
)
