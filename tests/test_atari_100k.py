"""What c51_atari_100k.py adds to c51_atari.py."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import read, same_weights, train

import c51_atari_100k as script
from benchmark.__main__ import main
from benchmark.agent import Agent

BRIEF = "--total-timesteps 60 --learning-starts 40 --batch-size 4 --channels 2 --hidden-size 8"
BRIEF += " --max-episode-steps 30 --eval-episodes 1 --exploration-fraction 1"
SMALL = dict(channels=2, hidden_size=8, bf16=False)


def test_the_defaults_are_the_protocol():
    args = script.parse_args(["--env-id", "BreakoutNoFrameskip-v4"])
    assert (args.total_timesteps, args.max_episode_steps) == (100_000, 27_000)
    assert (args.eval_episodes, args.eval_e) == (100, 0.001)
    envs = script.make_envs(args, 1)
    envs.reset(seed=0)
    assert [envs.step(np.zeros(1, int))[4]["lives"][0] for _ in range(100)][-1] == 5, "nobody served"


def test_every_step_counts_and_the_background_is_the_mean_of_the_first(monkeypatch):
    seen, make_envs = [], script.make_envs

    class Spy(gym.vector.VectorWrapper):
        def step(self, actions):
            outcome = self.env.step(actions)
            seen.extend(outcome[0][:, -1].copy())
            return outcome

    monkeypatch.setattr(script, "make_envs", lambda *given: Spy(make_envs(*given)))
    monkeypatch.setattr(script, "check_room", lambda args: None)  # these two play, and teach the agent nothing
    monkeypatch.setattr(script, "play_game", lambda *_: (0.0, False))
    train(script, "run", f"{BRIEF} --env-id FreewayNoFrameskip-v4 --max-episode-steps 99")
    background = torch.load("run/model.pt")["scale_pixels.background"].numpy()
    assert len(seen) == 60 and np.abs(background - np.mean(seen[:40], 0)[:, :, None]).mean() < 0.5


def test_a_shift_moves_the_background_with_the_screen_and_only_in_updates():
    scale_pixels, screen = script.ScalePixels(script.Args()), torch.randint(200, (84, 84), dtype=torch.uint8)
    scale_pixels.background[:] = screen[:, :, None]
    obs = screen.repeat(1, 4, 1, 1)
    obs[0, 3, 40, 20] += 32
    assert scale_pixels(obs).nonzero().tolist() == [[0, 3, 40, 20]] and scale_pixels(obs).sum() == 1
    torch.manual_seed(0)
    places = torch.cat([scale_pixels(obs, is_shifted=True).nonzero() for _ in range(200)])
    assert (
        len(places) == 200 and places.amin(0).tolist() == [0, 3, 36, 16] and places.amax(0).tolist() == [0, 3, 44, 24]
    )


def test_pooling_keeps_the_row_and_the_column():
    maps = torch.zeros(1, 2, 11, 11)
    maps[0, 1, 3, 7] = 5
    pooled = script.PoolPlaces()(maps).view(2, 23)
    assert pooled.nonzero().tolist() == [[1, 3], [1, 11 + 7], [1, 22]] and pooled.sum() == 15


def test_only_updates_are_in_bfloat16_and_the_distribution_never():
    obs = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    network = script.QNetwork(6, script.Args(max_shift=0, bf16=False))
    exact = network.probs(obs, is_update=True)
    network.bf16 = True
    rounded = network.probs(obs, is_update=True)
    assert torch.equal(network.probs(obs), exact) and rounded.dtype == torch.float32 and not torch.equal(rounded, exact)
    torch.testing.assert_close(rounded, exact, atol=1e-2, rtol=0)


def test_the_gap_is_widened_in_learning_and_given_back_in_predictions():
    """Two actions end the game with sure rewards of 1 and 0."""
    torch.manual_seed(0)
    args = script.Args(**SMALL, gap_penalty=0.5, n_atoms=9, v_min=-2, v_max=2)
    network, obs = script.QNetwork(2, args), torch.zeros((2, 4, 84, 84), dtype=torch.uint8)
    batch = script.Batch(obs, torch.tensor([0, 1]), torch.tensor([1.0, 0]), torch.zeros(2), obs)
    optimizer = torch.optim.Adam(network.head.parameters(), 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        script.divergences(network, network, batch, args).mean().backward()
        optimizer.step()
    assert (network.probs(obs) @ network.atoms)[0].tolist() == pytest.approx([1, -1], abs=0.1)
    assert network.q_values(obs)[0].tolist() == pytest.approx([1, 0], abs=0.05)
    values, probs = network.distribution(obs)
    torch.testing.assert_close((values * probs).sum(2), network.q_values(obs))


@pytest.mark.parametrize(("step", "weighted_share"), [(0, 0.5), (100_000, 0.1)])
def test_large_errors_are_drawn_more_often_and_in_the_end_count_no_more(step, weighted_share):
    replay, rng = script.ReplayBuffer(script.Args(num_envs=1, priority_exponent=0.5)), np.random.default_rng(0)
    replay.add_frame(0, blank := np.zeros((84, 84), np.uint8))
    for _ in range(100):
        replay.add_step(0, 0, 0, blank, False, False)
    replay.errors[0, :100] = np.repeat([81, 1], [10, 90])  # priorities of 9 and 1
    _, rows, weights = np.hstack([script.choose_rows(replay, step, rng) for _ in range(200)])
    assert np.mean(rows < 10) == pytest.approx(0.5, abs=0.02)
    assert np.mean(weights * (rows < 10)) == pytest.approx(weighted_share, abs=0.02)


def test_muon_steps_as_torchs_own_does():
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(4, 8, 3).to(memory_format=torch.channels_last).weight
    start = ours.detach().flatten(1).clone()
    theirs = torch.nn.Parameter(start.clone())
    muon = script.Muon([ours], script.Args(learning_rate=0.1, weight_decay=0.5, bf16=False))
    reference = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.flatten(1).clone()
        muon.step()
        reference.step()
    assert (ours.flatten(1) - theirs).norm() < 0.03 * (theirs - start).norm()  # torch's rounds to bfloat16


@pytest.mark.parametrize("muon", [True, False])
def test_each_weight_has_one_optimizer(muon):
    network = script.QNetwork(3, args := script.Args(**SMALL, muon=muon))
    by_adam, by_muon = (optimizer.param_groups[0]["params"] for optimizer in script.make_optimizers(network, args))
    assert sorted(map(id, by_adam + by_muon)) == sorted(map(id, network.parameters())) and len(by_muon) == 4 * muon


def test_the_horizon_arrives_half_way():
    args = script.Args(n_step=3, gamma=0.9997)
    horizons = [script.horizon(step, args) for step in (0, 25_000, 50_000, 100_000)]
    assert np.ravel(horizons) == pytest.approx([10, 0.97, 5, 0.997, 3, 0.9997, 3, 0.9997])
    assert script.horizon(0, script.Args(gamma=0.5, n_step=2, anneal_horizon=False)) == (2, 0.5)


def test_every_switch_changes_what_is_learned():
    flags = f"{BRIEF} --learning-starts 8 --no-bf16"
    train(script, "all", flags)
    train(script, "again", flags)
    assert same_weights("all", "again")
    switches = "--no-pool --no-dueling --no-muon --no-anneal-horizon --no-anneal-lr --no-subtract-background"
    switches += " --no-hold-random-actions --max-shift=0 --gap-penalty=0 --priority-exponent=0 --weight-decay=0"
    for switch in switches.split():
        train(script, f"off{switch}", f"{flags} {switch}")
        assert not torch.equal(*(Agent(run).network.head.bias for run in ("all", f"off{switch}"))), switch


def test_training_on_keeps_the_background_and_the_horizon(capsys):
    train(script, "run", BRIEF)
    assert main(["continue", "run", "--out", "more", "--", "--seed", "2"]) == 0
    old, new = (Agent(run).network.scale_pixels.background for run in ("run", "more"))
    assert old.any() and torch.equal(old, new) and not read("more", "config.json")["anneal_horizon"]
    assert main(["continue", "run", "--out", "other", "--", "--gap-penalty", "0"]) == 2
    assert "--gap-penalty must stay" in capsys.readouterr().err
