"""Microkernels for any CPU, SIMD or not. `docs/kernels-scalar.md` gives their methods."""

from microdeploy.kernels.drivers import reduction
from microdeploy.kernels.microkernel import Offer
from microdeploy.kernels.portable import add, dense, gates, paired, push, sliding, tiled, windows
from microdeploy.kernels.portable.epilogue import has_known_arithmetic
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.history import Push
from microdeploy.ops.pool import Pool
from microdeploy.ops.reduction import Sum

OFFERS = (
    Offer(Conv, sliding.applies, sliding.variants),
    Offer(Conv, windows.takes_depthwise, windows.depthwise),
    Offer(Conv, paired.applies, paired.variants),
    Offer(Conv, dense.applies, dense.variants),
    Offer(Conv, has_known_arithmetic, tiled.variants),
    Offer(Conv, gates.widens_int8, gates.variants),
    Offer(Pool, windows.takes_pool, windows.pool),
    Offer(Add, add.applies, add.variants),
    Offer(Sum, reduction.reduces_an_image, reduction.whole),
    Offer(Push, lambda _: True, push.variants),
)
