"""The best CVaR that any policy can reach, by dynamic programming over state and threshold."""

from collections.abc import Mapping

import numpy as np

from benchmark.tabular import Table, layers_from, return_range

TIE_BREAK = 1e-9  # the weight of the mean beside the shortfall


def best_cvars(
    table: Table, starts: Mapping[int, float], gamma: float, steps: int, alphas: list[float]
) -> list[tuple[float, float]]:
    """For each alpha, the highest CVaR of the discounted return over `steps` steps, and the mean of that policy.

    shortfall(s, b) = min over a of E[gamma * shortfall(s', (b - r) / gamma)], and (b - r)+ once the episode ends.
    CVaR = max over b of b - shortfall(start, b) / alpha. Thresholds lie on a grid, and are interpolated between.
    """
    every_outcome: dict = {state: [each for outcomes in table[state].values() for each in outcomes] for state in table}
    layers = layers_from(every_outcome, starts, steps)
    low, high = return_range({state: every_outcome[state] for layer in layers for state in layer}, gamma, len(layers))
    work = sum(len(every_outcome[state]) for layer in layers for state in layer)
    points = min(max(30_000_000 // work, 2_001), 200_001)  # as fine as a few seconds allow
    rewards = np.array([reward for outcomes in every_outcome.values() for _, _, reward, _ in outcomes])
    if gamma == 1 and (rewards % 1 == 0).all() and (unit := np.gcd.reduce(rewards.astype(int))):
        points = min(points, 1 + round((high - low) / unit))  # every possible return is then on the grid
    grid = np.linspace(low, max(high, low + 1e-9), points)
    later: dict[int, np.ndarray] = {}  # each state's shortfall and mean, [2, points]

    def after(next_state: int, reward: float, terminated: bool) -> np.ndarray:
        needed = grid - reward
        if terminated or next_state not in later or gamma == 0:
            return np.stack([needed.clip(min=0), np.full(points, reward)])
        shortfall, mean = (gamma * np.interp(needed / gamma, grid, curve) for curve in later[next_state])
        return np.stack([shortfall + (needed - gamma * grid[-1]).clip(min=0), reward + mean])

    def best(state: int) -> np.ndarray:
        options = np.array([sum(each[0] * after(*each[1:]) for each in outcomes) for outcomes in table[state].values()])
        return options[(options[:, 0] - TIE_BREAK * options[:, 1]).argmin(0), :, np.arange(points)].T

    for layer in reversed(layers):
        later = {state: best(state) for state in layer}
    shortfall, mean = np.sum([chance * later[state] for state, chance in starts.items()], axis=0)
    picks = [(grid - (shortfall - TIE_BREAK * mean) / alpha).argmax() for alpha in alphas]
    return [(float(grid[i] - shortfall[i] / alpha), float(mean[i])) for i, alpha in zip(picks, alphas, strict=True)]
