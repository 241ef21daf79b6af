"""Distributional dynamic programming: a policy's return distribution, from a table of transitions."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.stats import wasserstein_distance

from benchmark.distributions.distribution import Distribution

Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated
Table = Mapping[int, Mapping[int, Sequence[Outcome]]]  # table[state][action], as in Gymnasium's env.unwrapped.P


def wasserstein(first: Distribution, second: Distribution) -> float:
    """Wasserstein-1: the area between the two cumulative distribution functions."""
    return float(wasserstein_distance(first.values, second.values, first.probs, second.probs))


def backup(outcomes: Sequence[Outcome], gamma: float, return_from: Callable[[int], Distribution]) -> Distribution:
    """The distributional Bellman operator at one state and action: the mixture of r + gamma Z(s') over outcomes."""
    values, probs = [], []
    for chance, next_state, reward, terminated in outcomes:
        future = Distribution.of(0) if terminated else return_from(next_state)
        values.append(reward + gamma * future.values)
        probs.append(chance * future.probs)
    return Distribution(np.concatenate(values), np.concatenate(probs))


def onto_grid(distribution: Distribution, grid: np.ndarray) -> Distribution:
    """Split each value between its neighbours on the grid, which costs at most half a spacing in Wasserstein-1."""
    position = np.clip((distribution.values - grid[0]) / (grid[1] - grid[0]), 0, len(grid) - 1)
    below = np.minimum(position.astype(int), len(grid) - 2)
    above = distribution.probs * (position - below)
    probs = np.bincount(below, distribution.probs - above, len(grid)) + np.bincount(below + 1, above, len(grid))
    return Distribution(grid, probs)


def reachable(table: Table, policy: Callable[[int], int], start: int) -> dict[int, list[Outcome]]:
    """What can happen in each state that the policy can reach."""
    chain, frontier = {}, [start]
    while frontier:
        if (state := frontier.pop()) not in chain:
            chain[state] = [outcome for outcome in table[state][policy(state)] if outcome[0] > 0]
            frontier += [next_state for _, next_state, _, terminated in chain[state] if not terminated]
    return chain


def return_range(chain: dict[int, list[Outcome]], gamma: float) -> tuple[float, float]:
    """Bounds on the return from any state, by value iteration with the unluckiest and the luckiest outcome."""
    ends = []
    for extreme in (min, max):
        bound = extreme(0, *(reward for outcomes in chain.values() for _, _, reward, _ in outcomes)) / (1 - gamma)
        value = dict.fromkeys(chain, bound)
        for _ in range(int(10 / (1 - gamma))):
            value = {
                state: extreme(reward + (0 if done else gamma * value[after]) for _, after, reward, done in outcomes)
                for state, outcomes in chain.items()
            }
        ends.append(extreme(value.values()))
    return ends[0], ends[1]


def evaluate_policy(
    table: Table, policy: Callable[[int], int], start: int, gamma: float, accuracy: float = 0.005
) -> tuple[Distribution, float]:
    """The discounted return from `start`, with no time limit, and a bound on its Wasserstein-1 error.

    The bound is `accuracy` times the range of possible returns. The operator contracts by gamma, so once a sweep moves
    no distribution by more than d, the error is at most (gamma * d + spacing / 2) / (1 - gamma). Needs gamma < 1.
    """
    chain = reachable(table, policy, start)
    low, high = return_range(chain, gamma)
    if low == high:
        return Distribution.of(low), 0.0
    error_bound = accuracy * (high - low)
    grid, spacing = np.linspace(low, high, int(0.55 / (accuracy * (1 - gamma))) + 2, retstep=True)
    returns = dict.fromkeys(chain, onto_grid(Distribution.of(0), grid))
    while True:
        updated = {state: onto_grid(backup(chain[state], gamma, returns.__getitem__), grid) for state in chain}
        moved = max(np.abs((updated[state].probs - returns[state].probs).cumsum()).sum() * spacing for state in chain)
        returns = updated
        if (gamma * moved + spacing / 2) / (1 - gamma) <= error_bound:
            return returns[start], error_bound
