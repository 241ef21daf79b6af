"""The convolution that the vector scripts give a small picture."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ALL_VECTOR, QUICK, interrupt, read, refusal, same_weights, scripts, train

import c51
import dqn
from benchmark.agent import Agent

BOARD = f"--env-id toy_envs:Board-v0 {QUICK}"
NEW_SETTINGS = "convolve", "picture_shape"


def test_a_filter_sees_the_picture_in_the_order_that_the_environment_gave():
    convolve = dqn.Convolution(4 * 5 * 2, dqn.Args(picture_shape=(4, 5, 2)))
    for weights in convolve.parameters():
        weights.data.zero_()
    convolve.filters.weight.data[7, 1, 0, 2] = 3  # filter 7 reads plane 1, at the top right of its window
    picture = torch.zeros(4, 5, 2)
    picture[1, 4, 1] = 1
    expected = torch.zeros(4 + 5 + 1, 16)
    expected[[2, 4 + 3, 9], 7] = 3  # the window centred on row 2 and column 3, and the total
    assert torch.equal(convolve(picture.view(1, -1)), expected.view(1, convolve.size))


def test_it_can_learn_to_tell_apart_two_pictures_with_the_same_rows_and_columns():
    torch.manual_seed(0)
    convolve, pictures = dqn.Convolution(81, dqn.Args(picture_shape=(9, 9, 1))), torch.zeros(2, 9, 9)
    pictures[0, [2, 6], [2, 6]] = pictures[1, [2, 6], [6, 2]] = 1
    network = torch.nn.Sequential(convolve, torch.nn.Linear(convolve.size, 2))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(300):
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(network(pictures.flatten(1)), torch.arange(2))).backward()
        optimizer.step()
    assert loss < 0.3  # a guess costs log 2


@pytest.mark.parametrize(
    ("board", "flags", "shape"),
    [
        ({}, "", (6, 6, 2)),
        ({}, "--no-convolve", None),
        ({"high": 255}, "", None),
        ({"shape": [2, 6, 6]}, "", None),
        ({"shape": [3, 3, 2]}, "", None),
        ({"shape": [17, 17, 2]}, "", None),
        ({"shape": [6, 6]}, "", None),
        ({"shape": [6, 4]}, "--picture-shape 6 4 1", (6, 4, 1)),
    ],
)
def test_only_a_small_square_board_is_taken_for_a_picture_unasked(board, flags, shape):
    assert dqn.parse_args([*f"{BOARD} {flags}".split(), "--env-kwargs", json.dumps(board)]).picture_shape == shape


@pytest.mark.parametrize("shape", ["6 6 3", "6 6 0"])
def test_a_shape_that_does_not_fit_is_refused(shape):
    assert "--picture-shape" in refusal(dqn, *f"{BOARD} --picture-shape {shape}".split())


@scripts(*ALL_VECTOR)
def test_every_script_learns_through_the_convolution(script):
    result = train(script, "run", f"{BOARD} --total-timesteps 1200 --train-frequency 2 --eval-episodes 30")
    assert np.mean(result["eval_returns"]) >= 0.9
    assert Agent("run").network.convolve.filters.weight.shape == (16, 2, 3, 3)


def test_an_exported_program_convolves_at_any_batch_size():
    train(c51, "run", BOARD)
    agent, boards = Agent("run"), np.float32(np.random.default_rng(0).random((5, 6, 6, 2)) < 0.2)
    agent.export("agent.pt2")
    for batch in boards, boards[:1]:
        probs = torch.export.load("agent.pt2").module()(torch.tensor(batch).flatten(1))[2]
        assert probs.numpy() == pytest.approx(np.array(agent.predict(batch))[:, :, 1], abs=1e-5)


def test_a_stored_run_that_knows_nothing_of_pictures_resumes_and_opens_flat():
    interrupt(dqn, f"{BOARD} --no-convolve --checkpoint-frequency 200", at_step=300)
    config = {name: value for name, value in read("run", "config.json").items() if name not in NEW_SETTINGS}
    Path("run/config.json").write_text(json.dumps(config))
    assert Agent("run").network.convolve.size == 72
    train(dqn, "run", BOARD)
    assert Agent("run").network.convolve.size == 72


@scripts("qrdqn", "iqn")
@pytest.mark.parametrize("fits_mean", [True, False])
def test_a_resumed_run_fits_the_mean_only_if_it_began_so(script, fits_mean):
    flags = f"{BOARD} --checkpoint-frequency 200"
    switch = "" if fits_mean else "--no-fit-mean"
    train(script, "whole", f"{flags} {switch}")
    interrupt(script, f"{flags} {switch}", at_step=300)
    config = read("run", "config.json")
    assert config["fit_mean"] == fits_mean
    if not fits_mean:  # as a release without the flag stored it
        del config["fit_mean"]
        Path("run/config.json").write_text(json.dumps(config))
    train(script, "run", flags)
    assert same_weights("run", "whole")


@scripts("qrdqn", "iqn")
def test_a_cautious_agent_leaves_its_distribution_unblurred(script):
    assert not script.parse_args(f"{BOARD} --cvar 0.5".split()).fit_mean
