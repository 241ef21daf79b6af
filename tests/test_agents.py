"""`python -m benchmark fidelity` and `watch`, on saved agents."""

import csv
from itertools import islice
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from helpers import ATARI, QUICK, VECTOR, scripts, train
from PIL import Image

import c51_atari
import dqn
import qrdqn
from benchmark.__main__ import main
from benchmark.agent import Agent
from benchmark.distributions.playback import make_colour_twin, play
from benchmark.distributions.truth import compare_with_truth

UNTRAINED_ATARI = "--env-id ALE/Freeway-v5 --total-timesteps 8 --learning-starts 7 --batch-size 1"
UNTRAINED_ATARI += " --max-episode-steps 40 --eval-episodes 1"


def save_constant_agent(script, flags, outputs):
    train(script, "run", flags)
    weights = torch.load("run/model.pt")
    for name in {"head.weight", "tail_head.weight", "tail_head.bias", "scale_outputs.center"} & set(weights):
        weights[name].zero_()
    weights["scale_outputs.scale"].fill_(1)
    weights["head.bias"] = torch.tensor(outputs, dtype=torch.float32).flatten()
    torch.save(weights, "run/model.pt")


def fidelity(*options):
    assert main(["fidelity", "run", *options]) == 0
    (row,) = csv.DictReader(Path("run/fidelity.csv").read_text().splitlines())
    return row


def test_errors_against_a_table():
    flags = f"--env-id benchmark.envs:Monopoly-v0 {QUICK} --n-quantiles 2"
    save_constant_agent(qrdqn, flags, [[200, 200], [0, 0]])
    row = fidelity()
    assert row["truth_from"].startswith("table")
    figures = [float(row[name]) for name in ("w1", "mean_error", "sd_error", "true_cvar_0.1")]
    assert figures == pytest.approx([2200 / 36, 2200 / 36, -2200 * 35**0.5 / 36, -411.11], abs=0.01)


def test_monte_carlo_runs_past_the_time_limit():
    save_constant_agent(dqn, f"--env-id toy_envs:Endless-v0 {QUICK} --max-episode-steps 3 --gamma 0.9", [10, 0])
    assert float(fidelity("--episodes", "2")["true_mean"]) == pytest.approx(10, abs=0.011)


def test_monte_carlo_keeps_the_start_and_varies_the_luck():
    train(dqn, "run", QUICK)
    assert compare_with_truth(Agent(Path("run")), 5).true.sd() < 1e-9, "CartPole's only luck is its start"
    train(dqn, "chain", f"--env-id toy_envs:Chain-v0 {QUICK} --gamma 0.5")
    agent = Agent(Path("chain"))
    agent.act = lambda obs, mask: 6
    assert set(compare_with_truth(agent, 20).true.values) == {0, 2}


def test_the_truth_honours_masks_and_a_wrapper_over_a_table():
    train(qrdqn, "run", f"--env-id benchmark.envs:Inventory-v0 {QUICK} --gamma 0.5")
    assert fidelity()["truth_from"].startswith("table")
    train(qrdqn, "lake", f"--env-id benchmark.envs:FrozenLakeLarge-v0 {QUICK}")
    assert compare_with_truth(Agent("lake"), 2).method == "2 episodes"


def test_atari_truth_has_clipped_rewards_and_ends_at_a_lost_life():
    train(c51_atari, "run", f"{UNTRAINED_ATARI} --env-id SpaceInvadersNoFrameskip-v4 --gamma 0.995")
    agent = Agent(Path("run"))
    agent.script.greedy_actions = lambda network, obs, args: np.ones(len(obs), int)  # stand and fire
    one_life = compare_with_truth(agent, 1).true.mean()
    agent.args.life_loss_ends_return = False
    assert 0 < one_life < compare_with_truth(agent, 1).true.mean() < 10  # an invader is worth 5 to 30


@scripts(*VECTOR, *ATARI)
def test_watch_draws_a_still_of_every_script(script):
    train(script, "run", UNTRAINED_ATARI if script.__name__ in ATARI else f"{QUICK} --total-timesteps 150")
    assert main(["watch", "run", "--out", "still.png", "--max-steps", "3"]) == 0
    picture = np.asarray(Image.open("still.png").convert("RGB"), int)
    assert np.ptp(picture[:, :350], axis=2).max() > 50, "the game is in colour"
    assert (picture[:, 460:] == (255, 127, 14)).all(2).any(), "the chosen action is marked"


@pytest.mark.parametrize(("name", "view"), [("a b.mp4", "density"), ("-a.gif", "cdf")])
def test_a_video_is_capped(name, view):
    train(qrdqn, "run", f"--env-id toy_envs:Endless-v0 {QUICK} --eval-episodes 1")
    assert main(["watch", "run", f"--out={name}", "--view", view, "--max-steps", "9", "--every", "2"]) == 0
    assert imageio_ffmpeg.count_frames_and_secs(Path(name).absolute())[0] == 5


def test_the_colour_twin_plays_the_same_game():
    train(c51_atari, "run", f"{UNTRAINED_ATARI} --env-id ALE/SpaceInvaders-v5 --max-episode-steps 300")
    agent = Agent(Path("run"))
    games = agent.script.make_envs(agent.args, 1), make_colour_twin(agent)
    for game in games:
        game.reset(seed=3)
    rewards = np.array(
        [[game.step(a)[1] for game in games] for a in np.random.default_rng(0).integers(6, size=(250, 1))]
    )
    assert rewards.any() and np.array_equal(rewards[:, 0], rewards[:, 1])
    assert next(islice(play(agent, render=True), 1)).picture.shape == (210, 160, 3)


@pytest.mark.parametrize("command", ["watch .", "fidelity .", "report .", "watch . --out a.avi"])
def test_mistakes_are_named(command, capsys):
    assert main(command.split()) == 2 and capsys.readouterr().err.startswith("Error: ")
