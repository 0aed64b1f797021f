"""A Gaussian process from a candidate's values to its quality, and the proposals that it makes."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from analysis.record.search_log import ends_of, is_inside, position
from search_spaces.search import Range
from sweeper.sources.search.proposals import Values

_SCALE, _SIGNAL, _WHITE = 0.4, 0.5, 0.5  # The prior's centre: a length scale and two variances.
_DOUBT, _WHITE_DOUBT = 0.6, 2.0  # The prior's standard deviations, in logarithms.
_POOL, _NEAR, _DARING = 10, 0.15, 3.0
_TRIALS = 10
_MOST_POINTS, _MOST_FOR_KERNEL = 200, 80  # These keep a proposal quick in a large search.


class Cube:
    """A search's ranges as the unit cube. Each choice has an equal part of its axis."""

    def __init__(self, ranges: dict[str, Range]) -> None:
        self._ranges = ranges
        self._extents = {name: extent.model_dump() for name, extent in ranges.items()}

    def point(self, values: Values) -> list[float]:
        """Return a candidate's place. A start outside the ranges is put in the middle."""
        place = []
        for name, extent in self._extents.items():
            if not is_inside(extent, value := values[name]):
                place.append(0.5)
            elif choices := extent.get("choice"):
                place.append((choices.index(value) + 0.5) / len(choices))
            else:
                place.append(position(extent, value))
        return place

    def values(self, point: np.ndarray) -> Values:
        """Return the values at a place."""
        found = {}
        for (name, extent), u in zip(self._ranges.items(), point.tolist(), strict=True):
            if extent.choice:
                found[name] = extent.choice[
                    min(int(u * len(extent.choice)), len(extent.choice) - 1)
                ]
                continue
            low, high = ends_of(self._extents[name])
            value = low * (high / low) ** u if "log" in extent.kind else low + (high - low) * u
            is_whole = extent.kind.endswith("int") and not extent.step
            found[name] = round(value) if is_whole else extent.rounded(value)
        return found

    def features(self, points: np.ndarray) -> np.ndarray:
        """Return what the kernel sees. Choices that have no order get a column each."""
        columns = []
        for extent, axis in zip(self._ranges.values(), points.T, strict=True):
            if not (choices := extent.choice):
                columns.append(axis)
                continue
            index = np.minimum((axis * len(choices)).astype(int), len(choices) - 1)
            if all(isinstance(choice, int | float) for choice in choices):
                columns.append(np.argsort(np.argsort(choices))[index] / len(choices))
            else:
                columns += [0.5 * (index == each) for each in range(len(choices))]
        return np.column_stack(columns)


class Surrogate:
    """Is fitted to candidates' `scores`, which have these `precisions`.

    `kernel` holds the logarithms of its parameters. With `refit`, they are only where it begins.
    """

    def __init__(
        self,
        cube: Cube,
        points: np.ndarray,
        scores: np.ndarray,
        precisions: np.ndarray,
        kernel: list[float],
        refit: bool,
    ) -> None:
        self._cube, x = cube, cube.features(points)
        scales = np.full(x.shape[1], _SCALE * math.sqrt(x.shape[1]))
        # The white noise is what no neighbour can tell of a candidate.
        usual = ConstantKernel(_SIGNAL) * Matern(scales, nu=2.5) + WhiteKernel(_WHITE)
        self._usual = usual.theta

        def fitted(most: int, optimizer: Any) -> tuple[np.ndarray, GaussianProcessRegressor]:
            rows = _most_telling(precisions, most)
            begun = usual.clone_with_theta(np.array(kernel)) if kernel else usual
            model = GaussianProcessRegressor(begun, alpha=1 / precisions[rows], optimizer=optimizer)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                return rows, model.fit(x[rows], scores[rows])

        if refit:
            kernel = fitted(_MOST_FOR_KERNEL, self._most_probable)[1].kernel_.theta.tolist()
        self.kernel = kernel
        rows, self._model = fitted(_MOST_POINTS, None)
        # A candidate's own runs must not count twice, so it is predicted from the others.
        inverse = cho_solve((self._model.L_, True), np.eye(len(rows))).diagonal()
        self._rows = rows
        self._means = scores[rows] - self._model.alpha_ / inverse
        self._variances = np.maximum(1 / inverse - 1 / precisions[rows], 0.01)
        self._best = points[rows[np.argsort(-self._model.predict(x[rows]))[:5]]]
        self._priors = np.empty((2, 0))
        # The mean and the variance of the quality of a candidate that it would propose.
        self.outlook = self._choices(np.random.default_rng(0), _TRIALS)[1].mean(1)

    def priors(self, points: np.ndarray) -> np.ndarray:
        """Return the mean and the variance of each candidate's quality, before its own runs."""
        if len(points) > (known := self._priors.shape[1]):
            means, spreads = self._model.predict(self._cube.features(points[known:]), True)
            self._priors = np.hstack([self._priors, [means, spreads**2]])
            self._priors[:, self._rows] = self._means, self._variances
        return self._priors

    def proposal(self, seed: int) -> Values:
        """Return the values of a new candidate."""
        return self._cube.values(self._choices(np.random.default_rng(seed), 1)[0][0])

    def _choices(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return points with their priors: each the best of a pool, half of it near the leaders."""
        size = count * _POOL, self._best.shape[1]
        steps = random.normal(0, _NEAR, size) * random.uniform(0.2, 2, (size[0], 1))
        near = 1 - abs(1 - abs(random.choice(self._best, size[0]) + steps).clip(0, 2))
        points = np.vstack([random.random(size), near])
        means, spreads = self._model.predict(self._cube.features(points), True)
        # Proposals differ in how much they dare, so that those of one fit do not all lie together.
        unknown = np.sqrt(np.maximum(0, spreads**2 - self._model.kernel_.k2.noise_level))
        hopes = means.reshape(-1, count) + random.exponential(_DARING, count) * unknown.reshape(
            -1, count
        )
        rows = hopes.argmax(0) * count + np.arange(count)
        return points[rows], np.array([means[rows], spreads[rows] ** 2])

    def _most_probable(
        self, misfit: Callable[[np.ndarray], Any], theta: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """A few noisy runs cannot settle a length scale for each parameter, so there is a prior."""
        doubt = np.array([_DOUBT] * (len(theta) - 1) + [_WHITE_DOUBT])

        def with_prior(theta: np.ndarray) -> tuple[float, np.ndarray]:
            (value, slope), away = misfit(theta), (theta - self._usual) / doubt
            return value + away @ away / 2, slope + away / doubt

        options = {"maxfun": 4}  # The next fit goes on from here.
        found = minimize(with_prior, theta, jac=True, bounds=bounds, options=options)
        return found.x, found.fun


def _most_telling(precisions: np.ndarray, most: int) -> np.ndarray:
    """Return the best known candidates, and others from all stages of the search."""
    order = np.argsort(-precisions, kind="stable")[: np.count_nonzero(precisions)]
    rest = np.sort(order[most // 2 :])
    stride = max(1, math.ceil(len(rest) / (most // 2)))
    return np.concatenate([order[: most // 2], rest[::stride]])
