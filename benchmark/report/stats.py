"""Intervals and tests over seeds that keep their word with few seeds. tests/test_stats.py simulates both."""

import math
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import signal, stats

MIN_SEEDS = 3
MIN_ENVS = 5  # with fewer, an interquartile mean's interval would be too narrow
ERROR_RATE = 0.05
MAX_EXACT_RUNS = 60  # of two variants on one environment; with more, their ranks' sum is as good as normal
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


def interquartile_mean(*scores_by_env: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs (Agarwal et al., 2021). Each environment counts equally.

    It varies as the mean does once the outer runs are moved in to the ends of that half (Tukey and McLaughlin, 1963).
    """
    runs = np.concatenate(scores_by_env)
    weights = np.concatenate([np.full(len(scores), 1 / len(scores) / len(scores_by_env)) for scores in scores_by_env])
    order = runs.argsort()
    is_even = len(set(map(len, scores_by_env))) == 1
    outer = len(runs) // 4 / len(runs) if is_even else 0.25  # whole runs, as in rliable, if they weigh the same
    inside = np.diff(weights[order].cumsum().clip(outer, 1 - outer), prepend=outer)
    value = float(np.average(runs[order], weights=inside))
    middle = runs[order][inside > 1e-9]
    ends = mean(*(scores.clip(middle[0], middle[-1]) for scores in scores_by_env)).interval
    if ends is None or len(scores_by_env) < MIN_ENVS:
        return Estimate(value, None)
    margin = (ends[1] - ends[0]) / 2 / inside.sum()
    return Estimate(value, (value - margin, value + margin))


def contests(pairs: list[Pair]) -> list[Contest]:
    """Permutation tests with Holm's correction, so that any false verdict among them has a chance of at most 5%."""
    level = ERROR_RATE / max(len(pairs), 1)
    chances, p_values = np.array([permutation_test(pair) for pair in pairs]).reshape(-1, 2).T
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


def permutation_test(pair: Pair) -> tuple[float, float]:
    """The chance of beating, and how often dealing out each environment's runs at random gives one as far from 1/2."""
    deals = [Deal.of(*sides) for sides in pair]
    chance = float(np.mean([deal.wins / deal.meetings for deal in deals]))
    if max(sum(deal.ties) for deal in deals) > MAX_EXACT_RUNS:
        sd = math.sqrt(sum(deal.variance() for deal in deals)) / len(deals)
        return chance, 2 * stats.norm.sf(abs(chance - 0.5) / sd) if sd else 1.0
    # Each environment counts equally, so their wins are put on one scale. It is exact if they have as many seeds.
    scale = min(math.lcm(*(deal.meetings for deal in deals)), 2000)
    chances, seen = np.ones(1), 0
    for deal in deals:
        places = np.rint(np.arange(deal.meetings + 1) * scale / deal.meetings).astype(int)
        chances = signal.convolve(chances, np.bincount(places, chances_of_wins(deal.ties, deal.size)))
        seen += places[deal.wins]
    middle = scale * len(deals) / 2
    p_value = chances[abs(np.arange(len(chances)) - middle) >= abs(seen - middle)].sum()
    return chance, float(np.clip(p_value, least_p_value(pair), 1))


class Deal(NamedTuple):
    """Two variants' runs on one environment. Each pair of runs meets twice, so that a tie is one win."""

    wins: int
    meetings: int
    size: int  # the first variant's runs
    ties: tuple[int, ...]  # how many runs share each score, in rising order

    @classmethod
    def of(cls, ours: np.ndarray, theirs: np.ndarray) -> Deal:
        wins = int((ours[:, None] > theirs).sum() + (ours[:, None] >= theirs).sum())
        ties = np.unique(np.concatenate([ours, theirs]), return_counts=True)[1]
        return cls(wins, 2 * len(ours) * len(theirs), len(ours), tuple(ties.tolist()))

    def variance(self) -> float:
        """Of the share of wins, over random deals (Mann and Whitney's, corrected for ties)."""
        n = sum(self.ties)
        return (n + 1 - sum(tie**3 - tie for tie in self.ties) / (n * (n - 1))) / (6 * self.meetings)


@lru_cache(4096)
def chances_of_wins(ties: tuple[int, ...], size: int) -> np.ndarray:
    """The chance of each number of wins, when `size` of the runs are dealt to the first variant."""
    runs = sum(ties)
    doubled_ranks = np.repeat(2 * np.cumsum(ties) - ties + 1, ties)
    ways = np.zeros((size + 1, 2 * size * runs + 1))  # by the number of runs taken, and the sum of their doubled ranks
    ways[0, 0] = 1
    for rank in doubled_ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    least = size * (size + 1)
    return ways[size, least : least + 2 * size * (runs - size) + 1] / math.comb(runs, size)
