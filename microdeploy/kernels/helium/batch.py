"""Extends a row kernel for one image to a batch of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from microdeploy.kernels.legacy import Kernel
from microdeploy.ops.layer import SlidingLayer
from microdeploy.options import CompileOptions
from microdeploy.resources import render

Generate = Callable[[Any, CompileOptions], Kernel]


def over_batch(generate: Generate) -> Generate:
    def generate_batch(layer: SlidingLayer, options: CompileOptions) -> Kernel:
        images = layer.input_shape[0]
        image = replace(layer, input_shape=(1, *layer.input_shape[1:]))
        kernel = generate(image, options)
        if images == 1:
            return kernel
        body = render(
            "kernels/helium/batch.c.j2",
            body=kernel.body,
            images=images,
            height=image.output_shape[1],
            input_size=math.prod(image.input_shape),
            output_size=math.prod(image.output_shape),
        )
        cycles = images * kernel.cycles
        return replace(kernel, body=body, macs=layer.macs, cycles=cycles, window=None, leads=())

    return generate_batch
