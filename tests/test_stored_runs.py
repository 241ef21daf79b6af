"""Runs at format 2. Commit fcdb417 wrote those in tests/format2: each `half-done` one ended as its `complete` one.

They also pin what the scripts learn. The runs are so short that another CPU's rounding stays within the tolerance.
"""

import shutil

import pytest
import torch
from helpers import ALL_VECTOR, FULL_ATARI, ROOT, contents, read, refusal, saved_replay, saved_step, scripts, train

import c51
import dqn
import rainbow
from benchmark.agent import Agent
from benchmark.scripts import settings_for

STORED = ROOT / "tests" / "format2"


@pytest.fixture(autouse=True)
def with_the_grids_schedule_of_that_commit(monkeypatch):
    for script in c51, rainbow:
        monkeypatch.setattr(script, "TRAITS", script.TRAITS - {"grid"})


def assert_ends_as(stored):
    torch.testing.assert_close(torch.load("run/model.pt"), torch.load(stored / "model.pt"), rtol=2e-3, atol=2e-4)


@scripts(*ALL_VECTOR, *FULL_ATARI)
@pytest.mark.parametrize("kind", ["complete", "extras-off"])
def test_the_same_settings_learn_the_same_weights(script, kind):
    stored = STORED / kind / script.__name__
    script.train(script.Args(**settings_for(script, read(stored, "config.json") | {"run_dir": "run"})))
    assert_ends_as(stored)


@scripts(*ALL_VECTOR, *FULL_ATARI)
def test_a_complete_run_opens_and_predicts_as_it_did(script):
    shutil.copytree(STORED / "complete" / script.__name__, "run")
    before, agent = contents("run"), Agent("run")
    with agent.make_env() as env:
        episode = agent.begin(*agent.reset(env, agent.evaluation_rng()))
    assert [z.mean() for z in episode.predict()] == pytest.approx(train(script, "run", "")["start_q"], abs=1e-4)
    assert contents("run") == before


@scripts(*ALL_VECTOR)
def test_a_half_done_run_ends_as_it_would_have(script):
    shutil.copytree(STORED / "half-done" / script.__name__, "run")
    assert Agent("run").step == saved_step("run") >= 150
    train(script, "run", "")
    assert_ends_as(STORED / "complete" / script.__name__)


@scripts("c51_atari", "rainbow_atari")
def test_a_half_done_atari_run_goes_on_with_its_replay(script, capsys):
    shutil.copytree(STORED / "half-done" / script.__name__, "run")
    replay, step = saved_replay(script, "run"), saved_step("run")
    assert script.unpack_frames(replay, replay.places[replay.has_step]).any((1, 2)).sum() >= 50
    assert train(script, "run", "")["steps"] == 1000 and f"from step {step} " in capsys.readouterr().out


def test_it_cannot_become_a_run_of_the_paper():
    shutil.copytree(STORED / "half-done" / "dqn", "run")
    assert "made with --paper False" in refusal(dqn, "--run-dir", "run", "--paper")
