"""Estimates with 95% bootstrap intervals over seeds, after Agarwal et al. (2021), https://arxiv.org/abs/2108.13264."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # None when there are too few seeds


def estimate(samples: list[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """Each sample is resampled apart from the others, so every environment keeps its weight."""
    value = float(statistic(*samples, axis=-1))
    if min(map(len, samples)) < MIN_SEEDS:
        return Estimate(value, None)
    result = stats.bootstrap(samples, statistic, vectorized=True, method="percentile", rng=np.random.default_rng(0))
    return Estimate(value, (float(result.confidence_interval.low), float(result.confidence_interval.high)))


def mean(scores: np.ndarray) -> Estimate:
    return estimate([scores], np.mean)


def interquartile_mean(scores_by_env: list[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs."""
    return estimate(scores_by_env, lambda *samples, axis: stats.trim_mean(np.concatenate(samples, axis), 0.25, axis))


def probability_of_improvement(pairs_by_env: list[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """The chance that a run of the first beats a run of the second on a random environment. A tie counts half."""

    def statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
        pairs = zip(samples[::2], samples[1::2], strict=True)
        signs = [np.sign(first[..., :, None] - second[..., None, :]).mean((-2, -1)) for first, second in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return estimate([scores for pair in pairs_by_env for scores in pair], statistic)
