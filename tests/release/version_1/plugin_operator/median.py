"""The TensorFlow Lite custom operator MedianFilter: a running median of int8 values."""

import math

import numpy as np

from microdeploy.plugin import Kernel, Operator, Plugin, Target

plugin = Plugin("median", version="1.0")


@plugin.operator("MedianFilter")
def median_filter(target: Target, operator: Operator) -> Kernel | None:
    (signal,), window = operator.inputs, operator.options["window"]
    if signal is None or signal.dtype != "int8" or window % 2 == 0:
        return None
    *rows, length = signal.shape
    count = length - window + 1
    body = f"""
        int8_t *const sorted = (int8_t *)scratch;
        for (int32_t row = 0; row < {math.prod(rows)}; ++row) {{
            for (int32_t start = 0; start < {count}; ++start) {{
                for (int32_t i = 0; i < {window}; ++i) {{
                    const int8_t value = input[row * {length} + start + i];
                    int32_t at = i;
                    for (; at > 0 && sorted[at - 1] > value; --at) {{
                        sorted[at] = sorted[at - 1];
                    }}
                    sorted[at] = value;
                }}
                output[row * {count} + start] = sorted[{window // 2}];
            }}
        }}
    """
    return Kernel(body=body, scratch_bytes=window, lead=0, output_shapes=[(*rows, count)])


@plugin.reference("MedianFilter")
def right_answer(operator: Operator, signal: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(signal, operator.options["window"], -1)
    return np.median(windows, axis=-1).astype(np.int8)
