"""`--paper` runs each algorithm as its paper has it."""

import numpy as np
import pytest
import torch
from helpers import ALL_VECTOR, ATARI, QUICK, UNTRAINED_ATARI, interrupt, read, same_weights, scripts, train

import c51_atari
import dqn
import rainbow
from benchmark.agent import Agent

PLAIN = dict(cut_n_step=False, hold_random_actions=False, anneal_lr=False, layer_norm=False, mask_actions=False)
PLAIN |= dict(convolve=False, rescale_obs=False, rescale_returns=False, tame_outliers=False, n_step=1)
QUANTILE = PLAIN | dict(kappa=1, learn_tails=False)
PIXELS = dict(num_envs=1, press_fire=False, cut_n_step=False)
FRACTIONS = dict(one_optimizer=False, fraction_scale=1, even_weight=0, train_cuts=False, jitter=False)
CHANGES = dict.fromkeys(["dqn", "ddqn", "dueling_dqn", "c51"], PLAIN) | {
    "qrdqn": QUANTILE | dict(fit_mean=False),
    "iqn": QUANTILE | dict(fit_mean=False, share_taus=False, draw_action_taus=True, silu=False),
    "rainbow": PLAIN | dict(n_step=3, noise_scale=0.5, importance_fraction=1, start_e=0, end_e=0),
    "fqf": QUANTILE | FRACTIONS | dict(silu=False, weigh_targets=False),
    "cvar_qrdqn": {name: PLAIN[name] for name in PLAIN.keys() - {"rescale_returns"}}
    | dict(learn_tails=False, mean_weight=0),
    "c51_atari": PIXELS,
    "qrdqn_atari": PIXELS | dict(kappa=1),
    "iqn_atari": PIXELS | dict(kappa=1, draw_action_taus=True, plain_embedding=False),
    "rainbow_atari": PIXELS | dict(start_e=0),
    "c51_atari_100k": PIXELS
    | dict.fromkeys(["pool", "dueling", "muon", "anneal_horizon", "anneal_lr", "bf16"], False)
    | dict(hold_random_actions=False, subtract_background=False)
    | dict(max_shift=0, gap_penalty=0, priority_exponent=0, weight_decay=0),
}


def grid(script):
    return "--v-min 0 --v-max 4" if script.__name__ in ("c51", "rainbow") else ""


@scripts(*ALL_VECTOR, *ATARI)
def test_it_changes_just_the_departures(script):
    ours, papers = (vars(script.parse_args(["--run-dir", "run", "--seed", "1", *flags])) for flags in ([], ["--paper"]))
    assert papers == ours | CHANGES[script.__name__] | {"paper": True}


def test_a_given_flag_beats_it():
    args = dqn.parse_args(["--n-step", "5", "--paper", "--layer-norm"])
    assert (args.n_step, args.layer_norm, args.anneal_lr) == (5, True, False)


def test_rainbow_without_noise_still_explores():
    assert rainbow.parse_args(["--paper", "--no-noisy"]).start_e == 1


@scripts(*ALL_VECTOR)
def test_it_learns_the_value_of_a_coin_toss(script):
    """The toss pays 0 or 4, and follows a first step that is discounted by a half."""
    flags = "--env-id toy_envs:Chain-v0 --total-timesteps 6000 --train-frequency 4 --learning-starts 100 --gamma 0.5"
    flags += f" --hidden-sizes 32 32 --learning-rate 2e-3 --eval-frequency 0 --eval-episodes 1 --paper {grid(script)}"
    train(script, "run", flags + " --cvar 1" * ("threshold" in script.TRAITS))
    agent = Agent("run")
    first, second = ([returns.mean() for returns in agent.begin(state).predict()] for state in (3, 4))
    assert first[1] == pytest.approx(1, abs=0.2) and second[1] == pytest.approx(2, abs=0.3)


@scripts("iqn", "fqf", "rainbow")
def test_a_resume_needs_no_flag_and_changes_no_weight(script):
    flags = f"--env-id toy_envs:Untidy-v0 {QUICK} --checkpoint-frequency 150 --paper {grid(script)}"
    train(script, "unbroken", flags + " --eval-frequency 70")
    interrupt(script, flags, at_step=400)
    train(script, "run", "")
    assert same_weights("run", "unbroken") and read("run", "config.json")["paper"]


@scripts("iqn", "iqn_atari")
def test_iqn_draws_the_fractions_that_choose_but_a_saved_agent_does_not(script):
    train(script, "run", f"{UNTRAINED_ATARI if script.__name__ in ATARI else QUICK} --paper")
    agent = Agent("run")
    obs = torch.tensor(agent.likely_states(2))
    for draw in True, False:
        assert torch.equal(*(script.action_scores(agent.network, obs, agent.args, draw) for _ in range(2))) != draw


@pytest.mark.parametrize("press_fire", [True, False])
def test_the_paper_does_not_serve_for_the_agent(press_fire):
    envs = c51_atari.make_envs(c51_atari.Args(env_id="BreakoutNoFrameskip-v4", press_fire=press_fire), 1)
    envs.reset(seed=0)
    lives = [envs.step(np.zeros(1, int))[4]["lives"][0] for _ in range(100)]
    assert lives[-1] == 5 - press_fire
