"""What runs of several lengths and seeds say of each candidate, and which run would say most.

Pure: arrays in, numbers out. Losses become standard scores, in which higher is better. The score of
a full run is the candidate's quality plus noise, and a short run's is correlated with that.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

# These were chosen on the tuning half of `benchmarks.search`.
# The prior correlation is share ** decay, as in a random walk, give or take the doubt in atanh.
_DECAY, _DOUBT = 0.5, 0.5
_NOISE, _NOISE_WEIGHT = 0.25, 4  # The prior share of noise, which counts as so many seeds.
_FOLLOW_UP = 0.7  # How much of what stays unknown later runs reveal, with all the budget left.
_CORRELATIONS = np.tanh(np.linspace(-2.5, 2.5, 51))
_GAINS = np.array([1, 0.7, 0.5, 0.35, 0.25])  # Of the moving averages.
_LEAST_TRUST, _LEAST_NOISE = 0.02, 1e-6
_REFUTING = 5  # A forecast is dropped if its misfit is so many times another's.


class Step(NamedTuple):
    """A run to make. `seed` and `level` are places in the lists of seeds and of lengths."""

    candidate: int
    seed: int
    level: int
    worth: float = math.inf  # The gain in the winner's quality that it promises, per full run.


class Evidence:
    """Reads `losses`, of shape (candidates, seeds, lengths), with NaN where there is no result.

    `shares` are the lengths as parts of the full one. `trust` is each length's correlation with
    the full one. `scores` is each candidate's quality as its runs alone show it, with `precisions`.
    """

    def __init__(self, losses: np.ndarray, shares: np.ndarray, has_seeds: bool) -> None:
        self.losses = _without_seed_luck(losses)
        scores, self.trust = _equated(self.losses, shares)
        self.noise = _noise(scores) if has_seeds else _LEAST_NOISE
        # What a short run misses is partly the candidate's, and no further seed averages that out.
        missed = 1 / self.trust**2 - 1
        self._shared = missed * (1 - self.noise) ** 3
        self._own = self.noise + missed - self._shared
        # A run says nothing more once the same seed has had a longer one.
        is_longest = longest(~np.isnan(losses))[..., None] == np.arange(len(shares))
        counts = is_longest.sum(1)
        means = np.where(is_longest, scores, 0).sum(1) / np.maximum(counts, 1) / self.trust
        weights = self.precision(counts)
        self.precisions = weights.sum(1)
        self.scores = (weights * means).sum(1) / np.maximum(self.precisions, 1e-12)

    def precision(self, counts: np.ndarray) -> np.ndarray:
        """Return the precision that so many seeds give at each length."""
        return np.asarray(counts / (counts * self._shared + self._own))


def longest(present: np.ndarray) -> np.ndarray:
    """Return the last place along the last axis that is true, or −1."""
    return np.asarray((present * np.arange(1, present.shape[-1] + 1)).max(-1) - 1)


def best_step(
    evidence: Evidence,
    means: np.ndarray,
    variances: np.ndarray,
    reached: np.ndarray,
    is_free: np.ndarray,
    costs: np.ndarray,
    left: float,
) -> Step | None:
    """Return the run with the greatest knowledge gradient for its cost, if any can be made.

    `means` and `variances` are the beliefs about each quality. `reached` has the longest level
    that each candidate and seed was given, or −1, and `is_free` whether that may have a run now.
    `costs[a + 1, b]` takes a seed from level a to b, and is infinite where that cannot be.
    `left` is the share of the budget that remains.
    """
    levels = np.arange(costs.shape[1])
    counts = (reached[..., None] == levels).sum(1)
    starts, ends = np.nonzero(np.isfinite(costs))
    is_able = (is_free[..., None] & (reached[..., None] == np.arange(-1, len(levels)))).any(1)
    # The first seed leads, so that lengths are compared on one seed, and seeds at one length.
    ahead = reached[:, :1]
    is_able = is_able[:, starts] & ((ends <= ahead) | (starts - 1 == ahead) & is_free[:, :1])
    if not is_able.any():
        return None
    change = (ends[:, None] == levels).astype(int) - (starts[:, None] - 1 == levels)
    now = evidence.precision(counts).sum(1)
    then = evidence.precision(np.maximum(0, counts[:, None] + change)).sum(2)
    # Runs that are under way will tell what they can, so only the rest is to be gained.
    before = 1 / (1 / variances + now - evidence.precisions)
    after = 1 / (1 / before[:, None] + np.maximum(then - now[:, None], 0))
    learnt = np.maximum(before[:, None] - after, 1e-18)
    # While there is budget to follow a hope up, a run also gets its share of what that may gain.
    spread = np.sqrt(learnt + _FOLLOW_UP * left * after)
    gaps = means[first := means.argmax()] - means
    gaps[first] = np.delete(gaps, first).min(initial=np.inf)  # The leader may lose its lead.
    z = np.minimum(gaps[:, None] / spread, 30)
    gain = learnt / spread * (np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) - z * ndtr(-z))
    worth = np.where(is_able, gain / costs[starts, ends], -1)
    candidate, move = np.unravel_index(worth.argmax(), worth.shape)
    seed = (is_free[candidate] & (reached[candidate] == starts[move] - 1)).argmax()
    return Step(int(candidate), int(seed), int(ends[move]), float(worth[candidate, move]))


def leader(losses: np.ndarray, means: np.ndarray) -> int | None:
    """Return the candidate with the best belief, among those with full runs in `losses`.

    Another takes its place if it did better on the same seeds, or beyond the noise on any.
    """
    counts = (has := ~np.isnan(losses)).sum(1)
    if not counts.any():
        return None
    first = np.where(counts, means, -np.inf).argmax()
    averages = np.nansum(losses, 1) / np.maximum(counts, 1)
    is_rival = (has == has[first]).all(1)
    if freedom := np.maximum(counts - 1, 0).sum():
        variance = np.nansum((losses - averages[:, None]) ** 2) / freedom
        errors = np.sqrt(variance * (1 / np.maximum(counts, 1) + 1 / counts[first]))
        is_rival |= (counts > 0) & (averages[first] - averages > stdtrit(freedom, 0.99) * errors)
    is_rival &= averages < averages[first]
    return int(np.where(is_rival, averages, np.inf).argmin() if is_rival.any() else first)


def will_miss(excess: np.ndarray, bound: float) -> np.ndarray:
    """Return the candidates whose short runs show that a full one would be past an upper `bound`.

    `excess` is by how much each run is past it, in the shape of `Evidence`'s losses.
    """
    found, full = np.zeros(len(excess), bool), excess[..., -1]
    # A short run's miss counts if it is more than any run has made up for later.
    gains = (shorts := excess[..., :-1]) - full[..., None]
    if not np.isnan(gains).all() and (shorts <= 0).any():
        found |= (shorts > max(0, np.nanmax(gains))).any((1, 2))
    # A cost grows with the length, by an amount or by a factor. The milder forecast counts, unless
    # the other fits the runs far better.
    for short in np.moveaxis(shorts + bound, -1, 0):
        paired = np.isfinite(short) & np.isfinite(full) & (short != 0)
        x, y = short[paired], full[paired] + bound
        if len(x) and (y > x).all():
            factors = y / x
            forecasts = np.array([short + np.median(y - x), short * np.median(factors)])
            misfits = np.array([np.ptp(y - x), np.ptp(factors) * np.abs(x).mean()])
            found |= (forecasts[misfits <= _REFUTING * misfits.min()].min(0) > bound).any(1)
    return found


def smoothed(curve: list[float]) -> np.ndarray:
    """Return the end of several moving averages of a curve, and how badly each foretold its steps.

    Where evaluations are noisy, earlier steps help to tell the level at the end. Where curves are
    smooth, the last value alone foretells best, and that is the first average.
    """
    levels, errors = np.full(len(_GAINS), curve[0]), np.zeros(len(_GAINS))
    for index, value in enumerate(curve[1:], 1):
        errors += (value - levels) ** 2 * (index >= max(2, len(curve) / 2))
        levels += _GAINS * (value - levels)
    levels[0] = curve[-1]
    return np.array([levels, errors / errors.sum() if errors.any() else errors])


def _without_seed_luck(losses: np.ndarray) -> np.ndarray:
    """Take out what a seed adds to every candidate, as a data split does, as far as it is shown."""
    losses = losses.copy()
    for seed in range(1, losses.shape[1]):
        gaps = losses[:, seed] - losses[:, 0]
        if len(gaps := gaps[~np.isnan(gaps)]) and (mean := gaps.mean()):
            chance = 4 * gaps.var() / (len(gaps) - 1) if len(gaps) > 1 else 0
            losses[:, seed] -= mean * max(0, 1 - chance / mean**2)
    return losses


def _equated(losses: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs' scores on one scale, and each length's correlation with the full one.

    Longer runs are a chosen few. So their scores among each other are spread over the scores that
    their shorter runs have led one to expect.
    """
    scores, latest = np.full(losses.shape, np.nan), np.zeros(len(losses))
    last, resolution = np.full(len(losses), -1), np.ones(len(shares))
    for level, share in enumerate(shares):
        own = ~np.isnan(losses[..., level])
        standard, resolution[level] = _standard(-losses[own, level])
        candidates = own.nonzero()[0]
        trust, decay = np.zeros(level + 1), _DECAY  # The last is for those without a shorter run.
        for i, ratio in enumerate(shares[:level] / share):
            # Runs that tie because none has learnt yet say nothing of those that differ later.
            usual = ratio**decay * min(1, resolution[i] / resolution[level])
            trust[i] = _trust(scores[own, i], standard, usual)
            decay = max(_DECAY, math.log(trust[i], ratio))  # If one misleads, so may the next.
        if len(standard):
            known = trust[last[candidates]]
            expected = known * latest[candidates]
            spread = math.sqrt(expected.var() + 1 - (known**2).mean())
            scores[own, level] = values = expected.mean() + spread * standard
            counts = own.sum(1)
            totals = np.bincount(candidates, values, len(losses))
            latest = np.where(counts, totals / np.maximum(counts, 1), latest)
            last[candidates] = level
    trust[-1] = 1
    return scores, trust


def _standard(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return scores that spread as normal ones do, and how much of that spread survives the ties.

    A score is half rank, which no outlier upsets, and half value, so that a wide lead counts for
    more than a narrow one. How bad the worst values are says nothing of the best, so they are cut.
    """
    distinct, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return np.zeros(len(values)), _LEAST_TRUST if len(values) > 1 else 1
    normal = ndtri((np.arange(len(values)) + 0.625) / (len(values) + 0.25))
    ranks = np.bincount(np.sort(groups), normal)[groups] / counts[groups]
    cut = np.maximum(values, np.quantile(values, 0.25))
    scores = sum((part - part.mean()) / (part.std() or 1) for part in (ranks, cut))
    return scores * normal.std() / np.std(scores), ranks.std() / normal.std()


def _trust(early: np.ndarray, late: np.ndarray, usual: float) -> float:
    """Return the posterior mean of the correlation between two lengths, over all candidates."""
    r = _CORRELATIONS
    distances = (np.arctanh(r) - math.atanh(min(usual, 0.95))) / _DOUBT
    log_weights = -2 * np.log1p(distances**2 / 3)  # Student's t, whose tails allow for a surprise.
    paired = ~np.isnan(early)
    if (count := paired.sum()) > 2:
        x, y = (values[paired] - values[paired].mean() for values in (early, late))
        if (xx := x @ x) > 1e-9 and (yy := y @ y) > 1e-9:
            # The runs that went on were alike early, and that weakens their correlation.
            spread = xx / (count - 1)
            among = r * np.sqrt(spread / (r**2 * spread + 1 - r**2))
            misfit = (1 - 2 * among * (x @ y) / math.sqrt(xx * yy) + among**2) / (1 - among**2)
            log_weights -= (count - 2) / 2 * (np.log(1 - among**2) + misfit)
    weights = np.exp(log_weights - log_weights.max())
    return max(_LEAST_TRUST, float(weights @ r / weights.sum()))


def _noise(scores: np.ndarray) -> float:
    """Return the part of the scores' variance that is between the seeds of one candidate."""
    counts = (present := ~np.isnan(scores)).sum(1)
    filled = np.where(present, scores, 0)
    squares = (filled**2).sum() - (filled.sum(1) ** 2 / np.maximum(counts, 1)).sum()
    freedom = np.maximum(counts - 1, 0).sum()
    return float(min(0.8, (squares + _NOISE * _NOISE_WEIGHT) / (freedom + _NOISE_WEIGHT)))
