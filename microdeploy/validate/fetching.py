"""Which of the device's tensors to fetch, so that little crosses the serial line."""

import math
from collections.abc import Sequence

import numpy as np

from microdeploy.device.tracer import Key, Trace, Wanted
from microdeploy.metadata import Function
from microdeploy.validate.layers import compare_pairings, layer_results
from microdeploy.validate.pairings import pairings
from microdeploy.validate.references import Expected

# Floats cannot be guessed to the bit, so they cross the line. Beyond this many bytes a sample, the
# larger tensors take turns.
_FLOAT_BYTES = 32_768
_SMALL_TENSOR_BYTES = 1024
_ORDERS_GUESSED = 2


class Fetcher:
    """Called before each sample, with its number and the traces so far."""

    def __init__(
        self, functions: Sequence[Function], expected: Expected, is_thorough: bool
    ) -> None:
        self._functions, self._expected = functions, expected
        self._likely = list(pairings(functions, expected, _ORDERS_GUESSED))
        self._turns = {} if is_thorough else self._take_turns()
        # After a fault every guess is wrong, and one sample is enough to locate it.
        self._may_stop, self._has_stopped = not is_thorough and expected.is_exact, False

    def __call__(self, sample: int, traces: list[Trace]) -> Wanted:
        self._has_stopped |= self._may_stop and bool(traces) and self._shows_a_fault(traces)
        guesses: dict[Key, list[bytes]] = {}
        if self._expected.intermediates[sample] and not self._has_stopped:
            for pairing in self._likely:
                if sample in self._turns.get(pairing.key, [sample]):
                    view = pairing.view(self._expected, sample)
                    guesses.setdefault(pairing.key, []).append(view.tobytes())
        return guesses

    def _shows_a_fault(self, traces: list[Trace]) -> bool:
        sample, trace = len(traces) - 1, traces[-1]
        guessed = {
            item.key
            for item in self._likely
            if item.key in trace
            and np.ma.allequal(trace[item.key], item.view(self._expected, sample))
        }
        if guessed == trace.keys():
            return False
        compared = compare_pairings(self._functions, [*[{}] * sample, trace], self._expected)
        return any(layer.verdict == "differs" for layer in layer_results(self._functions, compared))

    def _take_turns(self) -> dict[Key, list[int]]:
        """The samples in which each large float tensor is fetched. Each has at least one."""
        floats = (item for item in self._likely if item.dtype.kind == "f")
        sizes = {item.key: item.positions.size * item.dtype.itemsize for item in floats}
        # The last two hold what comes before a softmax or another saturating end.
        large = [key for key in list(sizes)[:-2] if sizes[key] > _SMALL_TENSOR_BYTES]
        samples = self._expected.inspected
        period = min(math.ceil(sum(sizes[key] for key in large) / _FLOAT_BYTES), len(samples))
        return {key: samples[number % period :: period] for number, key in enumerate(large)}
