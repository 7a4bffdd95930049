"""Searches for a few inputs that between them move every output and every channel.

Noise alone drives most networks to one answer. So candidates are patterns of every coarseness, and
those that widen the range of some channel are kept and bred from.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from microdeploy.metadata import Port
from microdeploy.validate.references.runtime import Expected, Job
from microdeploy.validate.samples import Sample

_GENERATIONS, _LARGEST_GENERATION, _SMALLEST_GENERATION = 12, 40, 4
# For the whole search, in multiply-accumulates. Looking at an element costs as much as 40.
_BUDGET, _COST_OF_AN_ELEMENT = 4e9, 40
# A generation that adds less than this share ends the search, once every output has moved.
_LEAST_GAIN = 0.01
# A larger output is treated by channel, as any other tensor is.
_MOST_CLASSES = 1024
# No two neighbours are alike for long, so that reading the wrong one shows.
_DITHER = 0.02
_LARGEST_GAIN = 256

# By the number of an input and a column of it, the values that it should take, the least first.
Landmarks = dict[int, dict[int, np.ndarray]]


@dataclass(eq=False)
class _Candidate:
    # For each input, from -1 to 1.
    patterns: list[np.ndarray]
    # What float inputs are multiplied by.
    gain: float = 1
    # Of every channel of every tensor, the outputs first.
    lows: np.ndarray = field(init=False)
    highs: np.ndarray = field(init=False)
    # For each element of the outputs, how near it is to winning, before any softmax.
    leads: np.ndarray = field(init=False)
    is_clean: bool = field(init=False)


@dataclass(frozen=True)
class Search:
    ports: list[Port]
    count: int
    seed: int
    # Of one inference. They set the effort, so that a seed gives the same samples at any speed.
    macs: int
    elements: int
    landmarks: Landmarks = field(default_factory=dict)
    most_generations: int = _GENERATIONS

    def run(self, reference: Callable[[Job], Expected], job: Job) -> list[Sample]:
        random = np.random.default_rng(self.seed)
        affordable = _BUDGET / max(self.macs + _COST_OF_AN_ELEMENT * self.elements, 1)
        size = int(np.clip(affordable / _GENERATIONS, _SMALLEST_GENERATION, _LARGEST_GENERATION))
        generations = int(np.clip(affordable / size, 2, self.most_generations))
        pool = _Pool(self.count)
        for generation in range(generations):
            wanted = max(size, self.count) if generation == 0 else size
            candidates = [self._candidate(pool, random) for _ in range(wanted)]
            samples = list(map(self._sample, candidates))
            answer = reference(
                replace(job, samples=samples, inspected=range(wanted), is_rough=True)
            )
            if pool.add(candidates, answer) < _LEAST_GAIN and not pool.still_elements.size:
                break
        return list(map(self._sample, pool.chosen))

    def unsearched(self) -> list[Sample]:
        random, pool = np.random.default_rng(self.seed), _Pool(self.count)
        return [self._sample(self._candidate(pool, random)) for _ in range(self.count)]

    def _candidate(self, pool: "_Pool", random: np.random.Generator) -> _Candidate:
        if not pool.chosen or random.random() < 0.2:
            patterns = [_fresh(port, random) for port in self.ports]
            gain = _LARGEST_GAIN ** random.random() if pool.may_amplify else 1
        else:
            parent = pool.parent(random)
            patterns = [_mutated(pattern, random) for pattern in parent.patterns]
            gain = parent.gain
        return _Candidate([np.clip(pattern, -1, 1) for pattern in patterns], gain)

    def _sample(self, candidate: _Candidate) -> Sample:
        pairs = zip(self.ports, candidate.patterns, strict=True)
        sample = [_as_input(port, pattern, candidate.gain) for port, pattern in pairs]
        for at, columns in self.landmarks.items():
            shape = len(sample[at]) if sample[at].ndim > 1 else 1, -1
            rows, shares = (
                sample[at].reshape(shape),
                (candidate.patterns[at].reshape(shape) + 1) / 2,
            )
            for column, values in columns.items():
                rows[:, column] = values.take(
                    (shares[:, column] * len(values)).astype(int), mode="clip"
                )
            sample[at] = rows.reshape(sample[at].shape)
        return sample


class _Pool:
    """The best candidates so far."""

    def __init__(self, count: int) -> None:
        self._count, self._score = count, 0.0
        self.chosen: list[_Candidate] = []
        # For each element of the outputs that the chosen leave still, the nearest to moving it.
        self._hopes: list[_Candidate] = []
        self.still_elements = np.zeros(0, int)
        self.may_amplify = False

    def parent(self, random: np.random.Generator) -> _Candidate:
        group = self._hopes if self._hopes and random.random() < 0.7 else self.chosen
        return group[random.integers(len(group))]

    def add(self, candidates: list[_Candidate], answer: Expected) -> float:
        """Returns the share by which the chosen have improved."""
        for candidate, outputs, kept in zip(
            candidates, answer.outputs, answer.intermediates, strict=True
        ):
            inner = [tensor for results in kept.values() for tensor in results if tensor.size]
            weights = _measure(candidate, outputs, inner, answer.channels_first)
        everyone = list(dict.fromkeys([*self.chosen, *self._hopes, *candidates]))
        # Runtimes do not agree on what becomes of a NaN.
        clean = [candidate for candidate in everyone if candidate.is_clean]
        everyone = clean if len(clean) >= self._count else everyone
        lows, highs = np.stack([x.lows for x in everyone]), np.stack([x.highs for x in everyone])
        coverage = _Coverage(lows, highs, weights)
        before = coverage.score([at for at, x in enumerate(everyone) if x in self.chosen])
        best = coverage.best(self._count)
        self.chosen = [everyone[index] for index in best]
        leads = np.stack([candidate.leads for candidate in everyone])
        has_moved = (highs[best].max(0) > lows[best].min(0))[: leads.shape[1]]
        self.still_elements = np.flatnonzero(~has_moved)
        self._hopes = [everyone[index] for index in leads[:, self.still_elements].argmax(0)]
        # Large floats make float models ill-conditioned, so only as a last resort for those.
        is_quantized = any(x.dtype.kind in "iu" and x.dtype.itemsize <= 2 for x in inner)
        self.may_amplify |= is_quantized or not has_moved.any()
        return 1 - before / max(coverage.score(best), 1e-9)


class _Coverage:
    """How much of each channel's known range a set of candidates spans."""

    def __init__(self, lows: np.ndarray, highs: np.ndarray, weights: np.ndarray) -> None:
        self._lows, self._highs, self._weights = lows, highs, weights
        self._spans = np.maximum(highs.max(0) - lows.min(0), 1e-30)

    def score(self, chosen: list[int]) -> float:
        if not chosen:
            return 0
        return float(self._scores(self._lows[chosen].min(0), self._highs[chosen].max(0)))

    def best(self, count: int) -> list[int]:
        """Greedily."""
        chosen: list[int] = []
        low, high = np.float32(np.inf), np.float32(-np.inf)
        for _ in range(count):
            scores = self._scores(np.minimum(low, self._lows), np.maximum(high, self._highs))
            scores[chosen] = -1
            chosen.append(int(scores.argmax()))
            low = np.minimum(low, self._lows[chosen[-1]])
            high = np.maximum(high, self._highs[chosen[-1]])
        return chosen

    def _scores(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        shares = np.maximum(highs - lows, 0) / self._spans
        # To move at all counts for as much as to move all the way.
        return ((shares > 0) + np.sqrt(shares)) @ self._weights


def by_channel(tensor: np.ndarray, channels_first: bool = False) -> np.ndarray:
    """A column for each channel."""
    tensor = np.moveaxis(tensor, 1, -1) if channels_first and tensor.ndim > 2 else tensor
    return tensor.reshape(-1, tensor.shape[-1] if tensor.ndim else 1)


def _measure(
    candidate: _Candidate, outputs: Sample, inner: Sample, channels_first: bool
) -> np.ndarray:
    """Returns the weight of each channel. The outputs count for as much as all the rest."""
    small = [x for x in outputs if 0 < x.size <= _MOST_CLASSES]
    tables = [x.reshape(1, -1) for x in small]
    rest = [x for x in outputs if x.size > _MOST_CLASSES] + inner
    tables += [by_channel(x, channels_first) for x in rest]
    # What is not a number widens nothing.
    lows, highs = (np.concatenate([f(x, 0) for x in tables], dtype="f") for f in (np.min, np.max))
    is_usable = (np.abs(lows) < 1e30) & (np.abs(highs) < 1e30)
    candidate.is_clean = not np.isnan(lows).any()
    candidate.lows = np.where(is_usable, lows, np.float32(1e30))
    candidate.highs = np.where(is_usable, highs, np.float32(-1e30))
    candidate.leads = np.concatenate([np.zeros(0), *(_leads(x, inner) for x in small)])
    shares = [1 / len(group) for group in (small, rest) for _ in group]
    pairs = zip(shares, tables, strict=True)
    return np.concatenate([np.full(x.shape[1], share / x.shape[1], "f") for share, x in pairs])


def _leads(output: np.ndarray, inner: Sample) -> np.ndarray:
    scores = output
    for tensor in reversed(inner):
        if tensor.size == output.size:
            scores = tensor
        elif scores is not output:
            break
    scores = np.nan_to_num(scores.astype(np.float64).ravel())
    return scores - scores.max() * (scores.size > 1)


def _noise(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Constant, in blocks, or fine, along each axis on its own."""
    counts = [int(random.choice([1, extent, extent ** random.random()])) for extent in shape]
    coarse = random.standard_normal(counts, np.float32)
    for axis, extent in enumerate(shape):
        if 1 < counts[axis] < extent:
            blocks = np.sort(random.integers(counts[axis], size=extent))
            coarse = coarse.take(blocks, axis)
    return coarse


def _strengths(random: np.random.Generator, most: float) -> Iterator[float]:
    return (most * math.pow(30, -random.random()) for _ in range(random.integers(1, 4)))


def _fresh(port: Port, random: np.random.Generator) -> np.ndarray:
    shape, centre = tuple(port.shape), float(random.uniform(-1, 1) * random.integers(2))
    if port.scale is not None and random.integers(2):
        # Real data mostly lies about zero.
        limits = np.iinfo(port.dtype)
        centre = 2 * ((port.zero_point or 0) - limits.min) / (limits.max - limits.min) - 1
    spread = _DITHER ** random.random()
    pattern = np.asarray(centre + spread * random.uniform(-1, 1, shape), np.float32)
    return pattern + sum(size * _noise(shape, random) for size in _strengths(random, 1))


def _mutated(pattern: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if random.random() < 0.2:
        pattern = pattern.mean() + (pattern - pattern.mean()) * random.uniform(0.6, 1.5)
    return pattern + sum(size * _noise(pattern.shape, random) for size in _strengths(random, 0.4))


def _as_input(port: Port, pattern: np.ndarray, gain: float) -> np.ndarray:
    dtype = np.dtype(port.dtype)
    if dtype.kind == "f":
        # Clipping leaves flat stretches, whose variance a normalisation would divide by.
        dither = np.random.default_rng(pattern.size).uniform(1 - _DITHER, 1, pattern.shape)
        return np.asarray(pattern * dither * gain, dtype)
    if dtype.kind == "b":
        return np.asarray(pattern > 0)
    # Wide integers without a scale are indices or counts, which large values would break.
    is_index = dtype.itemsize > 2 and port.scale is None
    low, high = (0, 1) if is_index else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    steps = np.floor(low + (pattern.astype(np.float64) + 1) / 2 * (high - low + 1))
    return np.asarray(np.clip(steps, low, high), dtype)
