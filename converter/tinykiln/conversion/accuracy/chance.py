"""Whether chance could explain a count, so that a handful of samples raises no false alarm."""

import math

#: Beyond this many trials, a count is scaled down: the answer is plain by then.
_MOST_TRIALS = 1000


def at_least(hits: int, trials: int, rate: float) -> float:
    """The probability of `hits` or more in `trials`, each of which hits at `rate`."""
    if trials > _MOST_TRIALS:
        hits = round(hits * _MOST_TRIALS / trials)
        trials = _MOST_TRIALS
    return sum(
        math.comb(trials, count) * rate**count * (1 - rate) ** (trials - count)
        for count in range(hits, trials + 1)
    )


def of_missing(missing: int, classes: int, samples: int) -> float:
    """A bound on the probability that samples of equally common classes miss so many of them."""
    log_ways = math.log(math.comb(classes, missing))
    log_each = samples * math.log(1 - missing / classes)
    return math.exp(min(log_ways + log_each, 0))
