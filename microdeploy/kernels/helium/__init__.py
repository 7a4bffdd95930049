"""Microkernels for Helium (MVE), as assembly that needs only its integer instructions."""

from microdeploy.kernels.drivers.elementwise import is_worth_a_routine
from microdeploy.kernels.helium import add, conv, pool
from microdeploy.kernels.microkernel import Offer
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.pool import Pool

OFFERS = (
    Offer(Conv, conv.suits_depthwise, conv.depthwise),
    Offer(Conv, conv.is_int8, conv.convolution),
    Offer(Add, is_worth_a_routine, add.variants),
    Offer(Pool, pool.applies, pool.variants),
)
