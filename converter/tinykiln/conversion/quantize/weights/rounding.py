"""Rounds a matrix of weights so that its products with real inputs change least.

Rounding each weight to the nearest step ignores that inputs are correlated. Here each weight's
error is made up for by the weights that are not yet rounded, as in GPTQ (Frantar and others, 2022).

Arrays have a first axis for the groups of channels that read the same inputs: one for a dense layer
or a convolution, and one for each input channel of a depthwise one.
"""

import numpy as np

from tinykiln.model.graph import Array

#: The inputs are taken in blocks of this many, so that time and memory grow only with the weights.
_BLOCK = 1024
#: What is added to the covariance's diagonal, as a share of it. With few observations for each
#: input, chance correlations are large, and more is added so that they are not relied on.
_LEAST_DAMPING = 0.01
_DAMPING_BY_SCARCITY = 0.7
#: The variance that rounding an input to a whole number adds.
_ROUNDING_VARIANCE = 1 / 12
#: How many times each weight is chosen again, with all the others as they then stand.
_SWEEPS = 2
#: The shares of a row's largest weight that its range is tried with. The small ones are for weights
#: that grew large because their input hardly varies.
_CLIPPINGS = np.concatenate([np.linspace(1, 0.4, 13), np.geomspace(0.33, 2**-8, 14)])


def clipped_scales(rows: Array, importance: Array, bounds: tuple[int, int]) -> Array:
    """For each row, the scale with the least rounding error, which may clip its largest weights.

    `importance` is what the square of each weight's error counts for.
    """
    low, high = bounds
    widest = np.maximum(rows.max(axis=-1) / high, rows.min(axis=-1) / low)
    widest = np.maximum(widest, np.finfo(np.float32).tiny)
    steps = (rows / widest[..., None]).astype(np.float32)
    errors = []
    for share in _CLIPPINGS.tolist():
        rounded = np.clip(np.round(steps / share), low, high) * share
        errors.append(np.sum(importance * np.square(rounded - steps), axis=-1))
    return np.asarray(widest * _CLIPPINGS[np.argmin(errors, axis=0)])


def variances(inputs: Array) -> Array:
    """That of each input over the observations, shaped to broadcast against the weights.

    An input that never changed counts as if it had once, by one step.
    """
    return np.asarray(inputs.var(axis=1, keepdims=True) + 1 / inputs.shape[1])


def best_compensated(
    rows: Array, observations: Array, shortfalls: Array, bounds: tuple[int, int], scales: Array
) -> tuple[Array, Array]:
    """Whole numbers within `bounds` for real weights, and each row's scale. Zeros stay zero.

    For each observation of the inputs, `shortfalls` has what each sum should gain if it can.
    `scales` has a last axis of those to try. They are all rounded at once, as further rows.
    """
    groups, channels, tries = scales.shape
    steps = (rows[:, :, None] / scales[..., None]).reshape(groups, channels * tries, -1)
    lacking = (shortfalls[..., None] / scales[:, None]).reshape(groups, -1, channels * tries)
    whole, costs = _compensated(steps, observations, lacking.astype(np.float32), bounds)
    best = np.argmin(costs.reshape(scales.shape) * scales.astype(np.float64) ** 2, axis=2)
    group, channel = np.indices(best.shape)
    return whole[group, channel * tries + best], scales[group, channel, best]


def _compensated(
    weights: Array, observations: Array, shortfalls: Array, bounds: tuple[int, int]
) -> tuple[Array, Array]:
    """From weights in steps to whole numbers, and the variance of each row's error."""
    count = observations.shape[1]
    spreads = variances(observations)[:, 0]
    scarcity = weights.shape[-1] / count
    damping = (_LEAST_DAMPING + _DAMPING_BY_SCARCITY * scarcity) * spreads
    # The inputs that vary most go first, while there are most others to make up for them.
    order = np.argsort(-spreads.mean(axis=0), kind="stable")
    costs = np.zeros(weights.shape[:2])
    result = np.zeros(weights.shape, np.int8)
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK][::-1]
        # The bias makes up for any error that is constant, so only the variation counts.
        inputs = observations[:, :, block]
        inputs = inputs - inputs.mean(axis=1, keepdims=True)
        covariance = (inputs.mT @ inputs).astype(np.float64) / count
        diagonal = np.arange(len(block))
        covariance[:, diagonal, diagonal] += damping[:, block] + _ROUNDING_VARIANCE

        given = weights[:, :, block].mT.astype(np.float64, order="C")
        pull = inputs.mT @ shortfalls / count
        wanted = given + np.linalg.solve(covariance, pull)
        low, high = (np.where(given == 0, 0, bound) for bound in bounds)
        rounded = _nearest_in_effect(given, wanted, covariance, low, high)
        shortfalls = shortfalls - inputs @ (rounded - given).astype(np.float32)
        costs += np.sum(damping[:, block, None] * np.square(rounded - given), axis=1)
        result[:, :, block] = rounded.mT
    return result, costs + shortfalls.var(axis=1)


def _nearest_in_effect(
    given: Array, wanted: Array, covariance: Array, low: Array, high: Array
) -> Array:
    """Whole numbers whose sums vary least from those of `wanted`. There is a row for each input."""
    inputs = range(wanted.shape[1])
    errors = np.zeros(wanted.shape)

    def choose(index: int, correction: Array) -> None:
        value = np.round(wanted[:, index] + correction)
        value = np.minimum(np.maximum(value, low[:, index]), high[:, index])
        errors[:, index] = wanted[:, index] - value

    # With the covariance as a triangle times its transpose, each term of the total error depends
    # on one weight and those after it. So from the last, each weight can cancel its own term.
    triangle = np.ascontiguousarray(np.linalg.cholesky(covariance).mT)
    for index in reversed(inputs):
        later = triangle[:, index, None, index + 1 :] @ errors[:, index + 1 :]
        choose(index, later[:, 0] / triangle[:, index, index, None])

    # That counts on weights which may turn out to be clipped or pruned, and can then do harm.
    plain = wanted - np.clip(np.round(given), low, high)
    is_worse = _cost(errors, covariance) > _cost(plain, covariance)
    np.copyto(errors, plain, where=is_worse)

    for _ in range(_SWEEPS):
        for index in inputs:
            errors[:, index] = 0
            others = covariance[:, index, None] @ errors
            choose(index, others[:, 0] / covariance[:, index, index, None])
    return np.asarray(np.round(wanted - errors))


def _cost(errors: Array, covariance: Array) -> Array:
    return np.asarray(np.sum(errors * (covariance @ errors), axis=1, keepdims=True))
