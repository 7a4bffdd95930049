"""Kernels for any CPU, SIMD or not. `docs/kernels-scalar.md` gives their methods."""

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.portable import add, dense, paired, sliding, tiled, windows
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.pool import Pool

GENERATORS = (
    Generator(Conv, sliding.applies, sliding.generate),
    Generator(Conv, windows.takes_depthwise, windows.depthwise),
    Generator(Conv, paired.applies, paired.generate),
    Generator(Conv, dense.applies, dense.generate),
    Generator(Conv, tiled.applies, tiled.generate),
    Generator(Pool, windows.takes_pool, windows.pool),
    Generator(Add, add.applies, add.generate),
)
