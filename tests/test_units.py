"""No result depends on the units of observations or rewards."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import ALL_VECTOR, QUICK, make_network, rows, scripts, train

import c51
import dqn
import qrdqn
from benchmark.agent import Agent

SMALL = "--hidden-sizes 32 --learning-starts 200 --eval-frequency 0 --eval-episodes 10"


def coin(**settings):
    return f"--env-id toy_envs:Coin-v0 --env-kwargs {json.dumps(settings, separators=(',', ':'))} {SMALL}"


@scripts(*ALL_VECTOR)
@pytest.mark.parametrize("units", [dict(offset=500, spread=10, pay=1e-4), dict(offset=5e-4, spread=1e-4, pay=1e4)])
def test_coin_is_solved_and_valued_in_its_own_units(script, units):
    result = train(script, "run", f"{coin(**units)} --total-timesteps 2000 --gamma 0.1")
    assert result["eval_returns"] == pytest.approx([5 * units["pay"]] * 10)
    assert max(result["start_q"]) == pytest.approx(1.11 * units["pay"], rel=0.15)


@scripts("dqn", "c51", "qrdqn")
@pytest.mark.parametrize("pay", [1e-4, 1e4])
def test_the_first_reward_may_come_long_after_learning_starts(script, pay):
    train(script, "run", f"{coin(pay=pay, unpaid=750)} --total-timesteps 2500 --gamma 0 --hidden-sizes 128 128")
    agent = Agent("run")  # an evaluation's fresh copy would not pay yet
    assert agent.act([[0], [1]]).tolist() == [0, 1] and 0.2 < agent.predict([0])[0].mean() / pay < 1.2


@pytest.mark.parametrize("flag", ["--no-rescale-obs", "--no-rescale-returns"])
def test_each_half_has_its_own_switch(flag):
    train(dqn, "run", f"{QUICK} {flag}")
    weights = torch.load("run/model.pt")
    is_unscaled = [bool((weights[f"scale_{half}.scale"] == 1).all()) for half in ("inputs", "outputs")]
    assert is_unscaled == [flag == "--no-rescale-obs", flag == "--no-rescale-returns"]


def test_no_input_is_blown_up():
    obs, scale = torch.zeros(10_000, 5), dqn.InputScale(5, dqn.Args())
    obs[0, :2] = torch.tensor([1, 1e4])  # a rare one-hot and a rare spike
    obs[:, 2], obs[0, 2] = 500, 500.00003  # a constant, but for rounding
    obs[:, 3] = 7 + 1e-3 * torch.randn(10_000)
    scale.fit(obs)
    assert scale(obs)[0, :3].tolist() == pytest.approx([1, 10, 0], abs=2e-3)
    assert torch.std_mean(scale(obs)[:, 3]) == pytest.approx((1, 0), abs=0.01)
    assert scale(torch.full((1, 5), 1e9))[0, 4] == 10, "one that has never varied"


@scripts("dqn", "dueling_dqn", "qrdqn", "iqn", "fqf")
@torch.no_grad()
def test_a_refit_changes_no_prediction(script):
    network, obs = make_network(script, script.Args()), torch.randn(5, 4)
    for weights in network.parameters():
        weights.add_(0.1 * torch.randn_like(weights))
    script.fit_outputs(network, np.array([0.0, 640]), math.inf, script.Args())
    before = network.q_values(obs)
    script.fit_outputs(network, np.array([-5000.0, 1400]), math.inf, script.Args())
    assert network.scale_outputs.scale == 100
    torch.testing.assert_close(network.q_values(obs), before, rtol=1e-4, atol=0.01)


@torch.no_grad()
def test_the_grid_moves_only_when_it_is_clearly_wrong_and_keeps_what_was_learned():
    args = c51.Args()
    network = make_network(c51, args)

    def ends_for(*returns):
        c51.fit_outputs(network, np.array(returns, float), math.inf, args)
        return network.atoms[[0, -1]].tolist()

    assert ends_for(0, 100) == ends_for(5, 99) == [0, 100]
    network.head.weight.zero_()
    network.head.bias.copy_((-((network.atoms - 30) ** 2) / 50).repeat(2))
    assert ends_for(0, 200) == [0, 250] and ends_for(0, 90) == [0, 90]
    assert network.q_values(torch.zeros(1, 4))[0].tolist() == pytest.approx([30, 30], abs=0.2)


@pytest.mark.parametrize(("given", "ends"), [((-9, None), [-9, 5]), ((None, 9), [1, 9]), ((7, None), [7, 11])])
def test_one_end_of_the_grid_can_be_fixed(given, ends):
    assert c51.lay_atoms(c51.Args(v_min=given[0], v_max=given[1]), 1, 5)[[0, -1]].tolist() == ends


def test_the_grid_follows_returns_far_beyond_any_reward(capsys):
    flags = f"--env-id toy_envs:Endless-v0 {SMALL} --total-timesteps 9000 --eval-episodes 1"
    assert max(train(c51, "run", flags)["start_q"]) == pytest.approx(100, abs=3)
    assert "outside the grid" not in capsys.readouterr().out


@pytest.mark.parametrize(("v_min", "is_clipped"), [(-200, True), (-2000, False)])
def test_a_given_grid_stays_and_the_summary_says_if_it_clips(v_min, is_clipped, capsys):
    flags = f"--env-id benchmark.envs:Monopoly-v0 {SMALL} --total-timesteps 2000 --v-min {v_min} --v-max 200"
    values = train(c51, "run", flags)["start_values"][0]
    assert [values[0], values[-1]] == [v_min, 200] and ("outside the grid" in capsys.readouterr().out) == is_clipped


def test_kappa_and_the_loss_are_in_units_of_reward():
    losses = []
    for pay in 1, 1024:
        train(qrdqn, str(pay), f"{coin(pay=pay)} --total-timesteps 1000 --kappa {pay}")
        losses.append(rows(str(pay), "losses/loss")[-1]["losses/loss"])
    assert losses[1] == pytest.approx(1024 * losses[0], rel=1e-3)
