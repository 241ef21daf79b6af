"""Other people's environments train, or are refused at the start by a message that names the cause."""

import warnings

import numpy as np
import pytest
from helpers import QUICK, refusal, rows, train

import c51
import dqn

BRIEF = f"{QUICK} --total-timesteps 200 --eval-episodes 1 --max-episode-steps 50"


def odd(quirk):
    return ["--env-id", "toy_envs:Odd-v0", "--env-kwargs", f'{{"quirk":"{quirk}"}}']


@pytest.mark.parametrize(
    "env",
    [
        *["Acrobot-v1", "Blackjack-v1", "CliffWalking-v1", "FrozenLake8x8-v1", "MountainCar", "Taxi-v4"],
        "MinAtar/Breakout-v1",
        'ALE/Breakout-v5 --env-kwargs {"obs_type":"ram"}',
    ],
)
def test_needs_no_other_flag(env):
    assert np.isfinite(train(c51, "run", f"--env-id {env} {BRIEF}")["start_q"]).all()


@pytest.mark.parametrize("env", ["--env-id toy_envs:Recorded-v0", " ".join(odd("statistics"))])
def test_an_environment_may_keep_its_own_statistics(env):
    train(dqn, "run", f"{env} {BRIEF}")
    assert {row["charts/episodic_return"] for row in rows("run", "charts/episodic_return")} <= set(range(6))


@pytest.mark.parametrize(
    ("env", "part"), [("--env-id minigrid:MiniGrid-Empty-5x5-v0", "'mission'"), (" ".join(odd("nested")), "'inner'..0")]
)
def test_a_part_that_cannot_be_flattened_is_left_out_by_name(env, part):
    with pytest.warns(match=f"{part}.* left out"):
        assert train(dqn, "run", f"{env} {BRIEF}")["steps"] == 200


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (odd("sequence"), "Sequence"),
        (odd("old step"), "old step API"),
        (odd("array reward"), "must be a float"),
        (odd("shape"), "not within the observation space"),
        (odd("alone"), "--eval-frequency 0"),
        (["--env-id", "toy_envs:Normalized-v0"], "NormalizeObservation"),
        (["--env-id", "highway-fast-v0"], "package:id"),
        (
            ["--env-id", "toy_envs:Picture-v0", "--buffer-size=9999999", "--total-timesteps=9999999"],
            "--buffer-size",
        ),
    ],
)
def test_is_refused_at_the_start(words, cause):
    with warnings.catch_warnings(action="ignore"):
        assert cause in refusal(dqn, *words)


def test_a_lone_instance_trains_without_periodic_evaluation():
    assert train(dqn, "run", f"{' '.join(odd('alone'))} {BRIEF} --eval-frequency 0")["steps"] == 200


def test_a_bug_in_the_constructor_keeps_its_traceback():
    with pytest.raises(KeyError, match="size"):
        dqn.main(odd("bug"))
