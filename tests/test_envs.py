"""The tasks in benchmark/envs.py have the answers that the docs state."""

from functools import cache

import gymnasium as gym
import pytest


@pytest.mark.parametrize(("name", "best"), [("Inventory", 29_627.4), ("Put", 336.8), ("RareLoss", 100)])
def test_the_best_mean_return(name, best):
    table = gym.make(f"benchmark.envs:{name}-v0").unwrapped.P

    @cache
    def value(state):
        actions = table[state].values()
        return max(sum(p * (r + (0 if over else value(after))) for p, after, r, over in each) for each in actions)

    assert value(0) == pytest.approx(best, abs=0.05)


def test_outcomes_are_drawn_by_their_chance():
    env = gym.make("benchmark.envs:Inventory-v0")
    unmet = [env.reset(seed=seed) and env.step(0)[1] / -1000 for seed in range(3000)]
    chances = [unmet.count(lots) / 3000 for lots in range(7)]
    assert chances == pytest.approx([0.15, 0.25, 0.25, 0.15, 0.10, 0.06, 0.04], abs=0.025)


def test_an_order_beyond_the_room_is_barred():
    env = gym.make("benchmark.envs:Inventory-v0")
    obs, info = env.reset(seed=0)
    while obs[0] <= 2500:
        obs, _, _, _, info = env.step(5)
    assert info["action_mask"].tolist() == [obs[0] + 500 * order <= 5000 for order in range(6)]
    with pytest.raises(ValueError, match="barred"):
        env.step(5)


@pytest.mark.parametrize(("size", "scale"), [("Large", 1e4), ("Small", 1e-4)])
def test_other_units_are_the_same_task(size, scale):
    plain, scaled = gym.make("CartPole-v1"), gym.make(f"benchmark.envs:CartPole{size}-v0")
    assert scaled.reset(seed=0)[0] == pytest.approx(scale * (plain.reset(seed=0)[0] + 5))
    assert scaled.step(0)[1] == scale and scaled.spec.max_episode_steps == 500
