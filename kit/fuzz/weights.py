"""Weights, biases and scales in the styles that a recipe names."""

import numpy as np


def draw_weights(random, shape, style):
    """int8, with the output channels first and the input channels last."""
    weights = random.integers(-127, 128, shape)
    if style == "dead":
        share = random.choice([0.2, 0.5, 0.5, 0.8, 1], p=[0.3, 0.25, 0.25, 0.17, 0.03])
        weights[random.random(shape[0]) < share] = 0
        if shape[-1] > 1:
            weights[..., random.random(shape[-1]) < 0.3] = 0
    elif style == "sparse":
        weights *= random.random(shape) < 0.15
    elif style == "small":
        weights = random.integers(-1, 2, shape)
    elif style == "limits":
        weights = random.choice([-128, 127], shape)
    elif style == "one_sign":
        weights = np.abs(weights) * random.choice([-1, 1], (shape[0], 1, 1, 1))
    elif style == "full":
        ends = [random.choice([-128, -127]), 127]
        weights[...] = random.choice(ends, (shape[0], 1, 1, 1))
    return weights.astype(np.int8)


def draw_scaling(random, weights, source, target, step, widening):
    """For each channel, the factor from its sum to its output, and its bias.

    `source` and `target` are the mean and the spread, in steps from the zero point, that the input
    has and the output should have. Without that aim, most deep graphs would give constants.
    """
    rows = weights.reshape(len(weights), -1).astype(np.float64)
    count, gain, style = len(rows), step.get("gain"), step.get("bias")
    spreads = np.sqrt((rows**2).sum(axis=1) + 0.1 * rows.sum(axis=1) ** 2) * source[1]
    spreads[spreads == 0] = spreads.max() or 1000
    factors = target[1] / spreads * random.uniform(0.6, 1.5, count)
    if gain == "spread":
        factors *= 2 ** random.uniform(-random.integers(2, 9), 1, count)
    elif gain == "wild":
        factors *= np.where(random.random(count) < 0.5, 1, 10 ** random.uniform(-9, 4, count))
    elif gain == "power":
        factors = 2 ** np.round(np.log2(factors))
    else:
        factors *= {"low": 0.1, "high": 8}.get(gain, 1)
    if not step.get("per_channel"):
        factors[:] = factors[0]
    aims = target[0] + random.normal(0, 0.4 * target[1], count)
    chosen = random.random(count) < 0.4
    if style == "dead":
        aims[chosen] = random.choice([-1, -1, 1], count)[chosen] * 3000 * widening
    biases = aims / factors - source[0] * rows.sum(axis=1)
    if style == "huge":
        # So large that the input moves the output by less than a step, but across a tie.
        chosen |= not step.get("per_channel")
        size = 2.0 ** random.choice([20, 22.9, 23.1, 26, 28.9, 29.1, 30.5]) * widening
        ties = np.floor(target[0] + random.normal(0, target[1], count)) + 0.5
        ties[:] = ties if step.get("per_channel") else ties[0]
        factors = np.where(chosen, np.abs(ties) / size, factors)
        biases = np.where(chosen, np.sign(ties) * size - source[0] * rows.sum(axis=1), biases)
    limit = 2**30.6 * widening
    return factors, np.clip(np.round(biases), -limit, limit)
