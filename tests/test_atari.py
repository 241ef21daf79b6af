import json
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    ATARI,
    FULL_ATARI,
    background,
    interrupt,
    make_network,
    read,
    refusal,
    rows,
    saved_replay,
    saved_step,
    scripts,
    stored_frames,
    train,
    wait_until,
)
from hypothesis import given
from hypothesis import strategies as st

import c51_atari as atari
import iqn_atari
from benchmark.__main__ import main
from benchmark.agent import Agent

BRIEF = "--total-timesteps 480 --learning-starts 40 --train-frequency 16 --batch-size 4 --max-episode-steps 50"
BRIEF += " --eval-episodes 1 --num-envs 3 --n-step 3 --device cpu"


def frame(number):
    return np.full((84, 84), number, np.uint8)


def stored(replay):
    """Each distinct sample: its stack, then its action, reward, discount and next stack."""
    obs, *middle, next_obs = replay.sample(300, np.random.default_rng(0))
    columns = [column.tolist() for column in (obs[:, :, 0, 0], *middle, next_obs[:, :, 0, 0])]
    return {tuple(stack): rest for stack, *rest in zip(*columns, strict=True)}


def test_a_stack_never_crosses_games():
    replay = atari.ReplayBuffer(atari.Args(num_envs=1, buffer_size=20))
    for first, *rest in ([1, 2, 3], [7, 8, 9]):
        replay.add_frame(0, frame(first))
        for number in rest:
            replay.add_step(0, 0, 0, frame(number), False, False)
    assert {stack: row[-1] for stack, row in stored(replay).items()} == {
        (0, 0, 0, 1): [0, 0, 1, 2],
        (0, 0, 1, 2): [0, 1, 2, 3],
        (0, 0, 0, 7): [0, 0, 7, 8],
        (0, 0, 7, 8): [0, 7, 8, 9],
    }


EVENTS = st.sampled_from(["", "", "", "", "life", "terminated", "truncated"])
STEP = st.tuples(st.integers(-1, 1), EVENTS, st.sampled_from([False, False, True]))


@given(st.lists(st.lists(STEP, min_size=1, max_size=40), min_size=1, max_size=3), st.integers(1, 4), st.integers(1, 5))
def test_replay_equals_a_naive_buffer_of_whole_stacks(histories, rows_per_env, n_step):
    args = atari.Args(num_envs=len(histories), buffer_size=rows_per_env * len(histories), n_step=n_step, gamma=0.5)
    replay, expected, numbers = atari.ReplayBuffer(args), {}, iter(range(1, 256))
    for env, history in enumerate(histories):
        stack, naive = [0, 0, 0, next(numbers)], []
        replay.add_frame(env, frame(stack[-1]))
        for reward, event, cut in history:
            next_stack = [*stack[1:], next(numbers)]
            replay.add_step(env, stack[-1] % 5, reward, frame(next_stack[-1]), event in ("life", "terminated"), cut)
            naive.append((stack, reward, event, cut, next_stack))
            stack = next_stack
            if event in ("terminated", "truncated"):
                stack = [0, 0, 0, next(numbers)]
                replay.add_frame(env, frame(stack[-1]))
        oldest_kept = stack[-1] - replay.length + 4
        for t, (start, *_) in enumerate(naive):
            total, discount = 0, 1
            for k, (_, reward, event, cut, after) in enumerate(naive[t : t + n_step]):
                if cut and k:
                    break
                total, end = total + discount * reward, after
                discount *= 0 if event in ("life", "terminated") else 0.5
                if event:
                    break
            if start[-1] >= oldest_kept:
                expected[tuple(start)] = [start[-1] % 5, total, discount, end]
    assert stored(replay) == expected


def test_frames_that_do_not_compress_come_back_whole_and_old_pages_are_dropped():
    replay, rng = atari.ReplayBuffer(atari.Args(num_envs=2, buffer_size=400)), np.random.default_rng(0)
    frames = rng.integers(256, size=(1000, 2, 84, 84), dtype=np.uint8)
    for age, env in np.ndindex(1000, 2):
        replay.add_frame(env, frames[age, env], age)
    for age in 1000 - replay.length + 3, 999:
        stacks = replay.stack(np.arange(2), np.full(2, age % replay.length))
        assert np.array_equal(stacks, frames[age - 3 : age + 1].swapaxes(0, 1))
    assert len(replay.pages) <= 5  # of the 14 that were written


def test_a_checkpoint_holds_only_the_frames_so_far_and_compressed(monkeypatch):
    replay, _ = play_randomly(monkeypatch, 1000, "--buffer-size 100_000")
    assert replay.page_used < 400 * 1000 and Path("run/checkpoint.pt").stat().st_size < 20e6  # the networks take 15 MB


@pytest.mark.parametrize(("game", "is_refused"), [("Pong", False), ("MsPacman", True)])
def test_the_memory_check_allows_for_how_well_the_game_compresses(game, is_refused, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    with pytest.raises(SystemExit, match="--buffer-size") if is_refused else nullcontext():
        atari.check_room(atari.Args(env_id=f"ALE/{game}-v5", checkpoint_frequency=0))


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_a_step_is_four_frames_and_each_id_keeps_its_sticky_actions(env_id, sticky, monkeypatch):
    args = atari.parse_args(["--env-id", env_id])
    envs, described = atari.make_envs(args, 1), atari.Games(args).describe()
    before = envs.reset(seed=0)[1]["episode_frame_number"][0]
    assert envs.step(np.zeros(1, int))[4]["episode_frame_number"][0] == before + 4
    monkeypatch.setattr(atari, "AtariVectorEnv", lambda *_, **settings: settings["repeat_action_probability"])
    assert atari.make_envs(args, 1) == described["sticky_actions"] == sticky


def play_randomly(monkeypatch, steps, flags=""):
    """Play without learning, then press Ctrl-C. Gives the saved replay, and what the game showed at each step."""
    seen, make_envs = [], atari.make_envs

    class Spy(gym.vector.VectorWrapper):
        def step(self, actions):
            if len(seen) == steps:
                raise KeyboardInterrupt
            obs, rewards, terminated, truncated, info = outcome = self.env.step(actions)
            seen.append(dict(obs=obs[0].copy(), reward=rewards[0], lives=info["lives"][0], over=terminated[0]))
            return outcome

    monkeypatch.setattr(atari, "check_room", lambda args: None)  # which plays too
    monkeypatch.setattr(atari, "make_envs", lambda *given: Spy(make_envs(*given)))
    with pytest.raises(SystemExit, match="Resume with"):
        train(atari, "run", f"--num-envs 1 --end-e 1 --buffer-size 1500 --checkpoint-frequency {steps} {flags}")
    return saved_replay(atari, "run"), seen


def test_a_lost_life_ends_the_return_but_not_the_game(monkeypatch):
    replay, seen = play_randomly(monkeypatch, 600, "--env-id BreakoutNoFrameskip-v4")
    length = 1 + [step["over"] for step in seen].index(True)
    assert list(dict.fromkeys(step["lives"] for step in seen[: length - 1])) == [5, 4, 3, 2, 1]
    assert replay.ends_return[0, :length].sum() == 5
    assert rows("run", "charts/episodic_length")[0]["charts/episodic_length"] == length

    rows_seen = np.arange(1, len(seen) + 1) + np.cumsum([step["over"] for step in seen])  # last frames take a row
    assert np.array_equal(replay.stack(0 * rows_seen, rows_seen), [step["obs"] for step in seen])


def test_replay_holds_clipped_rewards_and_the_log_holds_the_score(monkeypatch):
    replay, seen = play_randomly(monkeypatch, 1200, "--env-id ALE/SpaceInvaders-v5")
    rewards = [step["reward"] for step in seen[: 1 + [step["over"] for step in seen].index(True)]]
    assert max(rewards) > 1 and replay.rewards[0, : len(rewards)].tolist() == np.sign(rewards).tolist()
    assert rows("run", "charts/episodic_return")[0]["charts/episodic_return"] == sum(rewards)


def test_a_time_limit_keeps_the_discount_and_the_last_frame(monkeypatch):
    replay, seen = play_randomly(monkeypatch, 100, "--max-episode-steps 60")
    (last,) = np.flatnonzero(~replay.has_step[0, :100])
    assert not replay.ends_return.any() and replay.ages[0, last + 1] == 0
    assert stored_frames(replay, last) != stored_frames(replay, last + 1)


def test_evaluation_of_an_agent_that_never_fires_ends_at_the_cap(monkeypatch):
    calls = []
    monkeypatch.setattr(atari, "greedy_actions", lambda *_: calls.append(1) or np.zeros(1, int))
    args = atari.Args(env_id="ALE/Breakout-v5", max_episode_steps=300, eval_e=0)
    envs = atari.make_envs(args, 1)
    _, is_cut = atari.play_game(None, envs, envs.reset(seed=0)[0], np.random.default_rng(0), args)
    assert is_cut and 285 <= len(calls) <= 300


@pytest.mark.parametrize("num_envs", [1, 7])
def test_periods_do_not_depend_on_the_number_of_environments(num_envs, monkeypatch):
    updates, syncs, batch_loss = [], [], atari.batch_loss
    monkeypatch.setattr(atari, "batch_loss", lambda *given: updates.append(len(syncs)) or batch_loss(*given))
    monkeypatch.setattr(atari, "update_target", lambda *_: syncs.append(1))
    flags = f"{BRIEF} --total-timesteps 90 --num-envs {num_envs} --target-network-frequency 1 --eval-frequency 50"
    train(atari, "run", flags)
    assert updates == [47, 63, 79] and len(syncs) == 90
    assert [row["global_step"] for row in rows("run", "eval/episodic_return")] == [50, 90]


def test_pixels_are_scaled_to_one_and_laid_out_channels_last():
    obs = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    scaled = atari.ScalePixels(atari.Args())(obs)
    assert torch.equal(scaled, obs / 255) and scaled.is_contiguous(memory_format=torch.channels_last)


def test_without_the_background_only_what_moves_is_left_and_a_saved_network_keeps_it():
    args = atari.Args(subtract_background=True)
    network, envs = atari.QNetwork(6, args), atari.make_envs(args, 1)
    envs.reset(seed=0)
    obs = torch.from_numpy([envs.step(np.zeros(1, int))[0] for _ in range(30)][-1])
    stands_out = network.scale_pixels(obs).abs() > 0.5
    assert obs.min() > 16 and 0 < stands_out.float().mean() < 0.03

    other = atari.QNetwork(6, atari.Args(subtract_background=True, seed=2))
    assert not torch.equal(other.scale_pixels(obs), network.scale_pixels(obs))
    other.load_state_dict(network.state_dict())
    assert torch.equal(other.q_values(obs), network.q_values(obs))


def test_a_run_from_before_the_networks_flags_still_opens():
    train(atari, "run", BRIEF)
    config = read("run", "config.json")
    del config["subtract_background"], config["channels"], config["hidden_size"]
    Path("run/config.json").write_text(json.dumps(config | {"format_version": 1}))
    layers = ["trunk.0", "trunk.2", "trunk.4", "hidden.0", "head"]
    released_names = {"atoms", *(f"{layer}.{part}" for layer in layers for part in ("weight", "bias"))}
    assert set(Agent(Path("run")).network.state_dict()) == released_names
    assert main(["migrate", "run"]) == 0 and train(atari, "run", "")["steps"] == 480
    with pytest.raises(SystemExit, match="made with --subtract-background False, not True"):
        train(atari, "run", "--subtract-background")


@scripts(*FULL_ATARI)
def test_a_narrow_network_trains_and_opens_at_its_own_size(script):
    train(script, "run", f"{BRIEF} --channels 3 --hidden-size 7")
    weights = Agent(Path("run")).network.state_dict()
    assert [len(weights[f"trunk.{layer}.bias"]) for layer in (0, 2, 4)] == [3, 6, 6]
    assert weights["head.weight"].shape[1] == 7


@scripts(*FULL_ATARI)
def test_bf16_keeps_the_distribution_in_float32(script):
    obs = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    network = make_network(script, script.Args())
    exact = torch.stack(network.distribution(obs))
    network.bf16 = True
    rounded = torch.stack(network.distribution(obs))
    assert rounded.dtype == torch.float32 and not torch.equal(rounded, exact)
    torch.testing.assert_close(rounded, exact, atol=1e-2, rtol=0)


@scripts(*ATARI)
def test_trains_alone_on_a_real_game_and_resumes_after_a_kill(script, monkeypatch, capsys):
    copy = Path(Path(script.__file__).name)
    copy.write_bytes(Path(script.__file__).read_bytes())
    flags = f"{BRIEF} --checkpoint-frequency 90"
    with background(copy, *flags.split(), "--run-dir", "run"):
        wait_until(lambda: saved_step("run"))
    saved = torch.load("run/checkpoint.pt", weights_only=True)
    early_frames = stored_frames(saved_replay(script, "run"), slice(30))

    replays, store_step = [], script.store_step
    monkeypatch.setattr(script, "store_step", lambda replay, *rest: replays.append(replay) or store_step(replay, *rest))
    result, replay = train(script, "run", ""), replays[0]
    assert f"Training from step {saved['step']} on cpu" in capsys.readouterr().out
    assert len(replays) == 480 - saved["step"] and replay.has_step.sum() > 450
    assert stored_frames(replay, slice(30)) == early_frames and any(early_frames)
    assert result["steps"] == 480 and np.shape(result["start_probs"])[0] == 6
    assert not torch.equal(torch.load("run/model.pt", weights_only=True)["head.bias"], saved["q_network"]["head.bias"])
    assert read("run", "config.json")["script"] == script.__name__


def test_a_resumed_iqn_draws_new_fractions(monkeypatch):
    drawn, draw, checkpoint = [], iqn_atari.draw_taus, iqn_atari.Run.checkpoint

    def save_and_stop(run, step, keep_replay=True):
        checkpoint(run, step, keep_replay)
        if step == 90:
            raise KeyboardInterrupt

    monkeypatch.setattr(iqn_atari, "draw_taus", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    monkeypatch.setattr(iqn_atari.Run, "checkpoint", save_and_stop)
    interrupt(iqn_atari, f"{BRIEF} --total-timesteps 150 --checkpoint-frequency 90 --channels 1 --hidden-size 4", 0)
    train(iqn_atari, "run", "")
    assert len({taus[0, 0].item() for taus in drawn}) == len(drawn) == 14


def test_an_id_with_a_random_frame_skip_is_refused():
    assert "ALE/Pong-v5 or PongNoFrameskip-v4" in refusal(atari, "--env-id", "Pong-v4")
