import math

import pytest
import torch
from scipy.optimize import rosen, rosen_der

from trainables.gp import lbfgs


def minimize(evaluate, start, iterations):
    points, pairs = [evaluate(torch.tensor(start, dtype=torch.float64))], []
    for _ in range(iterations):
        points.append(lbfgs.iterate(evaluate, points[-1], pairs))
    losses = [point.loss for point in points]
    assert losses == sorted(losses, reverse=True)
    return points[-1].position.tolist()


def test_it_finds_the_minimum_of_rosenbrocks_function_as_fast_as_a_quasi_newton_method_should():
    def evaluate(x):
        return lbfgs.Point(x, rosen(x.numpy()), torch.tensor(rosen_der(x.numpy())))

    assert minimize(evaluate, [-1.2, 1.0], 50) == pytest.approx([1, 1], abs=1e-5)


def test_it_steps_back_from_where_there_is_no_loss():
    refused = []

    def evaluate(x):
        if x <= 0:
            refused.append(x)
            return lbfgs.Point(x, math.inf, 0 * x)
        return lbfgs.Point(x, float(50 * x - x.log()), 50 - 1 / x)

    assert minimize(evaluate, [1.0], 20) == pytest.approx([1 / 50])
    assert refused
