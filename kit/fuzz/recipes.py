"""Hypothesis strategies for whole networks, as plain data. Any key but `op` may be left out.

The numbers lie on either side of the choices that kernels make: tails of words and vectors, the
reach of an offset, the depth at which a loop appears.
"""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st


def _of(*choices):
    """A choice that is listed twice is twice as likely."""
    return st.sampled_from(choices)


def _either(*strategies):
    return _of(*strategies).flatmap(lambda strategy: strategy)


def _step(op, **fields):
    # How many tensors back its input lies, and whether the model also returns its result.
    common = {"back": _of(*[0] * 9, 1, 1, 2, 4), "returned": _of(*[False] * 9, True)}
    return st.fixed_dictionaries({"op": st.just(op), **common, **fields})


def _pairs(*choices):
    one = _of(*choices)
    return st.tuples(one, one) | one.map(lambda n: (n, n))


_CHANNELS = _of(*range(1, 21), 4, 8, 8, 16, 16, 23, 24, 31, 32, 33, 40, 47, 64, 65, 70, 129, 260)
_SMALL = _of(*range(1, 10))
_SHAPES = _either(
    st.tuples(st.just(1), _SMALL, _SMALL, _CHANNELS),
    # Tall, which invites chains; then wide, deep, large windows' worth, and a batch.
    *[st.tuples(st.just(1), _of(*range(10, 42)), _of(*range(1, 13)), _SMALL)] * 4,
    st.tuples(st.just(1), _of(1, 2, 3, 5), _of(17, 22, 37, 64, 101, 130, 257, 300), _CHANNELS),
    st.tuples(st.just(1), _of(1, 2, 3), _of(1, 2, 4, 5), _of(127, 255, 513, 1025, 1366, 2050)),
    st.tuples(st.just(1), _of(15, 16, 17, 24, 55), _of(15, 16, 17, 24, 54), _SMALL),
    st.tuples(_of(1, 2, 3), _SMALL, _SMALL, _SMALL),
)
_QUANTIZED = {
    "zero_point": _of(*["usual"] * 5, "any", "any", -128, 127, 0),
    "scale": _of(*["usual"] * 5, "same", "power", "power", "fine", "coarse"),
}
_ACTIVATION = _of("NONE", "NONE", "RELU", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")
_WINDOW = {"stride": _pairs(1, 1, 1, 1, 1, 2, 2, 2, 3, 5), "padding": _of("SAME", "SAME", "VALID")}
_SIZE = st.just((3, 3)) | _pairs(1, 2, 2, 3, 3, 4, 5, 5, 7, 10)
_WEIGHTED = {
    **_QUANTIZED,
    "activation": _ACTIVATION,
    "per_channel": _of(True, True, False),
    "weights": _of(*["dense"] * 5, *["dead"] * 4, "sparse", "small", "limits", "one_sign", "full"),
    "gain": _of(*["usual"] * 7, "spread", "spread", "wild", "power", "low", "high"),
    "bias": _of(*["usual"] * 7, "none", "dead", "dead", "huge"),
}
_FILTER = {**_WEIGHTED, **_WINDOW, "size": _SIZE, "dilation": _pairs(*[1] * 8, 2, 3)}
# A PAD in front, which becomes any border that the kernels take, not only that of SAME.
_MARGINS = st.tuples(*[_of(0, 1, 1, 2, 3)] * 4)
_FILTER["margins"] = _either(st.none(), st.none(), st.none(), _MARGINS, st.tuples(*[_of(0, 1)] * 4))

_CONV = _step("conv", channels=_CHANNELS, groups=_of(*[1] * 6, 2, 3, 4), **_FILTER)
_POINTWISE = _step("conv", channels=_CHANNELS, **_WEIGHTED)
_DEPTHWISE = _step("depthwise", multiplier=_of(*[1] * 8, 2, 3, 4, 5, 8), **_FILTER)
_SLIDING = _step(
    "depthwise",
    size=st.just((3, 3)),
    multiplier=_of(1, 1, 1, 2, 3),
    margins=st.none() | st.tuples(*[_of(0, 1)] * 4),
    **_WEIGHTED,
    **_WINDOW | {"stride": _pairs(1, 2)},
)
_POOL = _step(
    "pool",
    kind=_of("MAX", "AVERAGE"),
    size=_pairs(1, 2, 2, 2, 3, 3, 4, 7, 16, 17, 999),
    activation=_of("NONE", "NONE", "NONE", "RELU", "RELU6"),
    **_WINDOW,
)
_COMBINE = {
    "kind": _of("ADD", "ADD", "ADD", "ADD", "SUB", "SUB", "MUL"),
    "swapped": st.booleans(),
    "activation": _ACTIVATION,
    **_QUANTIZED,
}
_DENSE = _step("dense", channels=_CHANNELS, flattens=st.booleans(), **_WEIGHTED)
# Dead channels, layers that pass them on unmixed, and a layer that reads them.
_PRUNABLE = st.tuples(
    _POINTWISE.map(lambda step: step | {"weights": "dead"})
    | _CONV.map(lambda step: step | {"bias": "dead"}),
    st.lists(_SLIDING | _DEPTHWISE | _POOL | _step("regroup"), max_size=2),
    _CONV | _POINTWISE | _DENSE,
).map(lambda parts: [parts[0], *parts[1], parts[2]])
_STEPS = _either(
    *[_CONV, _POINTWISE] * 5,
    *[_DEPTHWISE, _SLIDING, _POOL, _step("sequence", inner=_PRUNABLE)] * 3,
    *[_step("residual", inner=st.lists(_CONV | _DEPTHWISE, min_size=1, max_size=2), **_COMBINE)]
    * 3,
    *[_step("combine", other=_of("earlier", "earlier", "input", "channels", "row"), **_COMBINE)]
    * 2,
    *[_DENSE] * 2,
    _step("reduce", kind=_of("MEAN", "MEAN", "AVERAGE", "MAX"), **_QUANTIZED),
    _step("table", kind=_of("RELU", "LOGISTIC", "TANH", "LEAKY_RELU", "SOFTMAX"), **_QUANTIZED),
    _step("join", axis=_of(1, 1, 2, 3), parts=_of(2, 2, 3)),
    _step("cut", axis=_of(1, 1, 2, 3), kind=_of("SPLIT", "SLICE")),
    _step("regroup"),
    _step("border", margins=_MARGINS),
    _either(
        _step("rearrange"),
        _step("remember", rows=_of(1, 2, 5)),
        _step("upsample", channels=_SMALL, size=_pairs(1, 2, 3, 4), **_WINDOW, **_WEIGHTED),
    ),
)
RECIPES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**16),
        "format": _of(*["tflite"] * 11, "onnx"),
        "dtype": _of(*["int8"] * 8, "int16", "float32"),
        "shape": _SHAPES,
        "input": st.fixed_dictionaries(_QUANTIZED),
        "optimize": _of("speed", "speed", "ram", "ram", "flash"),
        "separate_io": _of(False, False, False, True),
        # Both as shares of the largest tensor. A budget that nothing meets gives the smallest plan.
        "max_ram": _of(None, None, None, 0.01, 0.01, 0.8, 1.2, 1.6),
        "fast_pool": _of(*[None] * 6, 0.3, 1.1),
        # Which of the kernels that can compute a layer does, as tuning may pick any.
        "variant": _of(0, 0, 0, 0, 0, 1, 2, 3),
        "steps": _of(2, 3, 3, 4, 5, 7).flatmap(lambda n: st.lists(_STEPS, min_size=n, max_size=n)),
    }
)


def draw_recipes(number, count):
    """Distinct recipes, the same for the same arguments and version of Hypothesis.

    Hypothesis mixes in constants from every module that is loaded, so it gets its own process.
    """
    command = [sys.executable, "-I", Path(__file__), str(number), str(count)]
    return json.loads(subprocess.check_output(command))


def simplifications(value):
    """`value` less one step or one key, in every way. Steps come first."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: simpler} for simpler in simplifications(item))
        for key in sorted(value.keys() - {"op", "steps", "inner"}):
            yield {name: item for name, item in value.items() if name != key}
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for at in reversed(range(len(value) if len(value) > 1 else 0)):
            yield value[:at] + value[at + 1 :]
        for at, item in enumerate(value):
            yield from ([*value[:at], new, *value[at + 1 :]] for new in simplifications(item))


class _Enough(BaseException):
    """Hypothesis takes any other exception for a failure."""


def _print_recipes(number, count):
    found = []

    @seed(number)
    @settings(
        max_examples=20 * count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(RECIPES)
    def collect(recipe):
        # Hypothesis offers the simplest steps over and over, and near copies of each example.
        is_copy = found and any(recipe[key] == found[-1][key] for key in ("seed", "steps"))
        if not is_copy and recipe["steps"][-1] != recipe["steps"][-2]:
            found.append(recipe)
        if len(found) == count:
            raise _Enough

    with suppress(_Enough):
        collect()
    print(json.dumps(found))


if __name__ == "__main__":
    _print_recipes(*map(int, sys.argv[1:]))
