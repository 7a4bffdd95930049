"""A dense kernel that reads each input once, and so wants its weights as [in, out]."""

import numpy as np

from microdeploy.plugin import Dense, Kernel, Plugin, Target

plugin = Plugin("in_out", version="1.0")


@plugin.layers(Dense)
def dense(target: Target, layer: Dense) -> Kernel | None:
    if layer.dtype != "int8" or layer.weights.dtype != np.int8:
        return None
    (rows, depth), units = layer.input_shape, layer.output_shape[1]
    low, high = layer.clamp
    body = f"""
        int32_t *const sums = (int32_t *)scratch;
        for (int32_t row = 0; row < {rows}; ++row) {{
            memcpy(sums, bias, {4 * units});
            for (int32_t i = 0; i < {depth}; ++i) {{
                const int32_t x = input[row * {depth} + i] - ({layer.input_zero_point});
                for (int32_t o = 0; o < {units}; ++o) {{
                    sums[o] += x * weights[i * {units} + o];
                }}
            }}
            for (int32_t o = 0; o < {units}; ++o) {{
                int32_t y = md_requantize(sums[o], multipliers[o], shifts[o]);
                y += {layer.output_zero_point};
                output[row * {units} + o] = (int8_t)(y < {low} ? {low} : y > {high} ? {high} : y);
            }}
        }}
    """
    return Kernel(
        body=body,
        constants={
            "weights": layer.weights.T,
            "bias": layer.bias,
            "multipliers": layer.multipliers,
            "shifts": layer.shifts,
        },
        scratch_bytes=4 * units,
        # A row is read whole before any of it is written, so the output may lie on the input.
        lead=max(0, (rows - 1) * (units - depth)),
    )
