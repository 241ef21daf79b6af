"""Intervals and tests over seeds that keep their word with few seeds. tests/test_stats.py simulates both."""

import math
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
ERROR_RATE = 0.05
Pair = list[tuple[np.ndarray, np.ndarray]]  # two variants' scores, on each environment that they share


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # None when there are too few seeds


class Contest(NamedTuple):
    chance: float  # that a run of the first beats a run of the second on a random environment; a tie counts half
    p_value: float | None  # allowing for the number of pairs; None if so few seeds could never tell
    seeds_needed: int | None  # of each variant on each environment


def mean(*scores_by_env: np.ndarray) -> Estimate:
    """The mean of the environments' means, with a 95% t interval whose degrees of freedom are Welch's."""
    value, sizes = float(np.mean([scores.mean() for scores in scores_by_env])), np.array(list(map(len, scores_by_env)))
    if sizes.min() < MIN_SEEDS:
        return Estimate(value, None)
    variances = np.array([scores.var(ddof=1) for scores in scores_by_env]) / sizes
    if not variances.any():
        return Estimate(value, (value, value))
    freedom = 1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum()
    margin = stats.t.ppf(1 - ERROR_RATE / 2, freedom) * variances.sum() ** 0.5 / len(sizes)
    return Estimate(value, (value - margin, value + margin))


def interquartile_mean(scores_by_env: list[np.ndarray]) -> float:
    """The mean of the middle half of all runs (Agarwal et al., 2021)."""
    return float(stats.trim_mean(np.concatenate(scores_by_env), 0.25))


def contests(pairs: list[Pair]) -> list[Contest]:
    """Permutation tests with Holm's correction, so that any false verdict among them has a chance of at most 5%."""
    level = ERROR_RATE / max(len(pairs), 1)
    chances, p_values = np.array([permutation_test(pair, level) for pair in pairs]).reshape(-1, 2).T
    order, adjusted = p_values.argsort(), np.empty(len(pairs))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(pairs), 0, -1)).clip(max=1)
    results = []
    for pair, chance, p_value in zip(pairs, chances, adjusted, strict=True):
        fewest = next(n for n in count(2) if 2 / math.comb(2 * n, n) ** len(pair) <= level)
        if least_p_value(pair) > level:
            results.append(Contest(chance, None, fewest))
            continue
        # Noether's (1987) sample size, to see a gap of this size four times in five.
        z, gap = stats.norm.isf(level / 2) + stats.norm.isf(0.2), abs(chance - 0.5)
        needed = (
            max(math.ceil(z**2 / (6 * len(pair) * gap**2)), 1 + min(len(ours) for ours, _ in pair)) if gap else None
        )
        results.append(Contest(chance, p_value, needed))
    return results


def least_p_value(pair: Pair) -> float:
    return 2 / math.prod(math.comb(len(ours) + len(theirs), len(ours)) for ours, theirs in pair)


def permutation_test(pair: Pair, level: float) -> tuple[float, float]:
    """The chance of beating, and how often dealing out each environment's runs at random gives one as far from 1/2."""
    ranks = [(stats.rankdata(np.concatenate(sides)), len(sides[0])) for sides in pair]
    chance = float(np.mean([chance_of_beating(all_ranks, size) for all_ranks, size in ranks]))
    if least_p_value(pair) > level:
        return chance, 1.0
    deals = min(int(500 / level), 200_000 + int(10 / level))
    dealt = np.mean([deal(tuple(np.sort(each)), size, deals, env) for env, (each, size) in enumerate(ranks)], axis=0)
    return chance, (1 + np.sum(np.abs(dealt - 0.5) >= abs(chance - 0.5) - 1e-12)) / (1 + deals)


def chance_of_beating(ranks: np.ndarray, size: int) -> np.ndarray:
    """Mann and Whitney's U as a share, where the first `size` ranks are ours."""
    return (ranks[..., :size].mean(-1) - (size + 1) / 2) / (ranks.shape[-1] - size)


@lru_cache(32)
def deal(ranks: tuple[float, ...], size: int, deals: int, seed: int) -> np.ndarray:
    rng, rows = np.random.default_rng(seed), min(deals, 1 + 1_000_000 // len(ranks))
    batches = (rng.permuted(np.tile(ranks, (rows, 1)), axis=1) for _ in range(0, deals, rows))
    return np.concatenate([chance_of_beating(batch, size) for batch in batches])[:deals]
