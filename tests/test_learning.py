"""Each script learns values that are known exactly."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import QUICK, VECTOR, read, scripts, train

import c51
import dqn

SMALL = "--hidden-sizes 32 --learning-starts 100 --learning-rate 0.01 --eval-frequency 0 --eval-episodes 4 --gamma 0.5"


def support(script):
    return "--v-min 0 --v-max 4 --n-atoms 17" if script is c51 else ""


@scripts(*VECTOR)
def test_learns_the_values_of_a_chain(script):
    flags = f"--env-id toy_envs:Chain-v0 --total-timesteps 5000 --end-e 0.5 {SMALL} {support(script)}"
    result = train(script, "run", flags)
    assert result["start_q"] == pytest.approx([0.25, 1], abs=0.12)
    if "start_probs" in result:  # going on returns 0 or 2, and nothing between
        values, probs = np.array(result["start_values"][1]), np.array(result["start_probs"][1])
        assert [probs[abs(values - outcome) < 0.3].sum() for outcome in (0, 2)] == pytest.approx([0.5, 0.5], abs=0.12)


@scripts(*VECTOR)
def test_bootstraps_through_a_time_limit(script):
    flags = f"--env-id toy_envs:Endless-v0 --max-episode-steps 2 --total-timesteps 2000 {SMALL} {support(script)}"
    assert max(train(script, "run", flags)["start_q"]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("env_id", c51.SUPPORTS)
def test_built_in_tasks_need_no_other_flag(env_id):
    result = train(c51, "run", f"--env-id {env_id} {QUICK} --total-timesteps 200 --eval-episodes 1")
    assert np.isfinite(result["eval_returns"]).all() and read("run", "config.json")["max_episode_steps"] > 0


def test_rescaling_maps_bounds_to_one_and_leaves_unbounded_values():
    args = dqn.Args(rescale_obs=True)
    raw = gym.make("CartPole-v1")
    expected = raw.reset(seed=0)[0] / np.where(np.isinf(high := raw.observation_space.high), 1, high)
    obs = dqn.make_env(args).reset(seed=0)[0]
    assert obs.dtype == np.float32 and obs == pytest.approx(expected, abs=1e-6)


@scripts(*VECTOR)
def test_the_target_is_synced_on_its_own_period(script, monkeypatch):
    steps, syncs = [], []
    monkeypatch.setattr(script.Run, "log_step", lambda run, step, epsilon: steps.append(step))
    monkeypatch.setattr(script, "update_target", lambda *_: syncs.append(len(steps) + 1))
    train(script, "run", f"{QUICK} --train-frequency 10 --target-network-frequency 501")
    assert syncs == [501]
