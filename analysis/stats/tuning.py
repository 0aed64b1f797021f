"""The best score that a random search finds, against its count of trials.

The curve is that of Dodge et al. 2019, with the median and the bands of Lourie et al. 2024.
"""

import numpy as np
from scipy.special import betainc, betaincinv

_SIMULATIONS = 2000


def tuning_curve(scores: np.ndarray, trials: np.ndarray, level: float) -> np.ndarray:
    """Return the median of the best of so many `trials`, and its band, in shape (3, trials).

    `scores` are independent draws, and higher is better. The band holds the whole true curve with
    the probability `level`, whatever their distribution. It is infinite where they set no bound.
    """
    n, order = len(scores), np.arange(1, len(scores) + 1)
    # The distribution function at the sorted scores is distributed as sorted uniform draws are.
    uniform = np.sort(np.random.default_rng(0).random((_SIMULATIONS, n)))
    tails = betainc(order, n + 1 - order, uniform)
    tail = np.quantile(np.minimum(tails, 1 - tails).min(1), 1 - level)
    least, most = (betaincinv(order, n + 1 - order, p) for p in (tail, 1 - tail))
    ends, wanted = np.array([-np.inf, *np.sort(scores), np.inf]), 0.5 ** (1 / trials)
    places = np.searchsorted(order / n, wanted) + 1, most.searchsorted(wanted)
    return ends[np.array([*places, least.searchsorted(wanted) + 1])]
