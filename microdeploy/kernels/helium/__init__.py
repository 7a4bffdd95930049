"""Kernels for Helium (MVE), as assembly that needs only its integer instructions."""

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.helium import add, conv, pool
from microdeploy.kernels.helium.batch import over_batch
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.pool import Pool

GENERATORS = (
    Generator(Conv, conv.suits_depthwise, over_batch(conv.depthwise)),
    Generator(Conv, conv.is_int8, over_batch(conv.convolution)),
    Generator(Add, add.applies, add.generate),
    Generator(Pool, pool.applies, over_batch(pool.generate)),
)
