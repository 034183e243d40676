"""Equations (10) to (20) of Fan, Wang and Zhao for one variable, a row at a time, with nothing from the package."""

import math

import numpy as np
from scipy import integrate


def kernel_slope(a):
    return -15 / 4 * a * (1 - a * a)


def smoothed_derivative(g, f, x, h):
    grid = np.linspace(-1, 1, 801)
    return integrate.simpson(g(f, x - grid * h) * kernel_slope(grid), x=grid) / h


def statistics(g, alpha, factors, x, y, h=0.7, b=4.0, tilts=(0.5, 0.75, 1.0, 1.25), fixed=1.0, limit=3.0):
    n = len(y)
    scores = np.array([alpha(f, value) for f, value in zip(factors, x, strict=True)]).ravel()
    fitted = np.array([g(f, value) for f, value in zip(factors, x, strict=True)]).ravel()
    delta = np.sum((y - fitted) * scores) / np.sum(scores**2)

    def updated(f, value):
        return g(f, value) + delta * alpha(f, value)

    slopes = [smoothed_derivative(updated, factors[i], x[i], h) for i in range(n) if -b + h <= x[i] <= b - h]
    norm = math.sqrt(np.mean(((y - fitted - delta * scores) * scores) ** 2))

    def eta(t):
        return sum(math.exp(t * limit * math.tanh(slope / limit)) - 1 for slope in slopes) / n

    grid = [sign * t for t in tilts for sign in (1, -1)]
    weights = [math.exp(-t * t) for t in grid]
    return (
        abs(math.sqrt(n) / fixed * eta(fixed) / norm),
        math.sqrt(n) * max(abs(eta(t) / t) for t in grid) / norm,
        n / sum(weights) * sum(w * (eta(t) / t) ** 2 for w, t in zip(weights, grid, strict=True)) / norm**2,
    )
