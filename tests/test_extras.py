"""What each default that is not in the papers does, and that its switch turns it off."""

from itertools import groupby

import pytest
import torch
import toy_envs
from helpers import QUICK, interrupt, make_network, train

import dqn

ENDLESS = f"--env-id toy_envs:Endless-v0 {QUICK} --max-episode-steps 100"


@pytest.mark.parametrize(("flag", "is_held"), [("--hold-random-actions", True), ("--no-hold-random-actions", False)])
def test_a_random_action_is_held(flag, is_held):
    toy_envs.ACTIONS.clear()
    train(dqn, "run", f"{ENDLESS} --end-e 1 {flag}")
    longest = max(len(list(same)) for _, same in groupby(toy_envs.ACTIONS[:600]))
    assert (longest > 25) == is_held  # 600 fair tosses hold such a run once in 100,000 times


@pytest.mark.parametrize(("flag", "share"), [("--anneal-lr", 1 / 3), ("--no-anneal-lr", 1)])
def test_the_learning_rate_falls(flag, share):
    saved = interrupt(dqn, f"{ENDLESS} --learning-rate 0.03 --checkpoint-frequency 400 {flag}", at_step=401)
    assert saved["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.03 * share)


@pytest.mark.parametrize(("period", "is_synced"), [(400, True), (401, False)])
def test_the_target_is_synced_on_its_own_period(period, is_synced):
    saved = interrupt(dqn, f"{ENDLESS} --checkpoint-frequency 400 --target-network-frequency {period}", at_step=401)
    assert torch.equal(saved["q_network"]["head.weight"], saved["target_network"]["head.weight"]) == is_synced
    assert saved["target_network"]["scale_outputs.scale"] == saved["q_network"]["scale_outputs.scale"] != 1


@pytest.mark.parametrize("layer_norm", [True, False])
def test_layer_norm_bounds_the_features(layer_norm):
    network = make_network(dqn, dqn.Args(layer_norm=layer_norm))
    assert (network.trunk(torch.full((1, 4), 1e6)).max() < 128**0.5) == layer_norm


def test_masks_can_be_ignored():
    with pytest.raises(AssertionError, match="a barred action"):
        train(dqn, "run", f"--env-id toy_envs:Barred-v0 {QUICK} --no-mask-actions")
