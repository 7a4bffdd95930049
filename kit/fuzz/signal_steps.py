"""The steps of a `RandomGraph` that treat its last axis as time."""

import math

import numpy as np

from kit import signal_networks as ops

_LONGEST_FRAME = 1024


class SignalSteps:
    """Signal operators ignore scales, so each result takes that of the step's input."""

    def _as_rows(self, y, x):
        shape = (1, math.prod(y.shape[:-1]), 1, y.shape[-1])
        return self.operator("RESHAPE", [y, self.ints(shape)], self.like(x, shape))

    def _cut_to(self, x, samples, rows=8):
        """With at most so many rows, each of at most so many samples."""
        x = self._as_rows(x, x)
        for axis, most in ((1, rows), (3, samples)):
            x = self._sliced(x, axis, 0, most) if x.shape[axis] > most else x
        return x

    def _as_vector(self, x, most):
        x = self._cut_to(self.reshape(x, (math.prod(x.shape),)), most)
        return self.reshape(x, x.shape[-1:])

    def _int16s(self, count, low=0, high=4096):
        return self.constant(np.int16(self.random.integers(low, high, count)))

    def _step_window(self, x, step):
        weights = self._int16s(x.shape[3], -32768, 32768)
        return self._as_rows(ops.window(self, x, weights, step.get("shift", 15)), x)

    def _step_fft(self, x, step):
        y = ops.rfft(self, self._cut_to(x, length := step.get("length", 16)), length)
        return self._as_rows(ops.irfft(self, y) if step.get("and_back") else y, x)

    def _step_features(self, x, step):
        """A whole front end, as micro_speech has."""
        length = step.get("length", 16)
        scaled, bits = ops.auto_scale(self, self._as_vector(x, length))
        start = int(self.random.integers(length // 4 + 1))
        energies = ops.energy(self, ops.rfft(self, scaled, length), start, length // 2 + 1)
        roots = ops.square_root(
            self, ops.filter_bank(self, energies, step.get("channels", 3)), bits
        )
        y, noise = ops.subtract_noise(self, roots, clamping=step.get("clamping", False))
        y = ops.pcan(self, y, noise, self._int16s(125), shift=6)
        return self._as_rows(ops.log(self, y), x)

    def _step_delay(self, x, step):
        x = self._cut_to(x, _LONGEST_FRAME)
        return self._as_rows(ops.delay(self, x, step.get("length", 3)), x)

    def _step_frames(self, x, step):
        x = self._cut_to(x, _LONGEST_FRAME)
        hop = x.shape[3] // math.gcd(x.shape[3], step.get("frames", 1))
        size = min(hop * step.get("hops", 2) + step.get("more", 0), max(_LONGEST_FRAME, hop))
        frames, is_valid = ops.framer(self, x, size, hop, step.get("prefill", True))
        self.compare(is_valid, "whether the frames are whole")
        return self._as_rows(frames, x)

    def _step_stack(self, x, step):
        left, right = step.get("left", 1), step.get("right", 0)
        hop = min(step.get("hop", 1), left + right + 1)
        stack, is_valid = ops.stacker(self, self._as_vector(x, 200), left, right, hop)
        self.compare(is_valid, "whether the stack is whole")
        return self._as_rows(stack, x)

    def _step_overlap(self, x, step):
        hop = max(x.shape[3] // step.get("overlap", 2), 1)
        frames = self.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
        return self._as_rows(ops.overlap_add(self, frames, hop), x)

    def _step_spectrum(self, x, step):
        """LiteRT alone runs it, and only for powers of two."""
        height, length = step.get("height", 1), 2 ** step.get("length", 16).bit_length() // 2
        x = self._cut_to(x, _LONGEST_FRAME, rows=4)
        shape = (*x.shape[:2], height, length // 2 + 1)
        y = self._add("RFFT2D", [x, self.ints([height, length])], self.tensor(shape, "complex64"))
        return self._add("COMPLEX_ABS", [y], self.like(x, shape))
