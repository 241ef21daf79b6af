import importlib
import re

import pytest

from benchmark.__main__ import main
from benchmark.speed import timing as speed
from benchmark.speed.matches import MATCHES


@pytest.mark.parametrize("match", [match for match in MATCHES if match.part != "solve"], ids=lambda m: m.ours[0].name)
def test_equal_work_is_equal(match):
    for script in match.ours:
        args = importlib.import_module(script.name).parse_args(script.flags.split())
        assert args.n_step == 1 and not any(getattr(args, extra, 0) for extra in ("layer_norm", "learn_tails"))
        if isinstance(match.peer, dict):  # the fallbacks are SB3's defaults
            assert args.total_timesteps == match.peer["steps"] and args.learning_starts == match.peer["learning_starts"]
            assert (args.batch_size, args.train_frequency) == (match.peer.get("batch_size", 32), 4)
        else:
            assert match.peer.flags in script.flags


def test_the_ratio_is_the_median_over_seeds(monkeypatch):
    monkeypatch.setattr(speed, "time_library", lambda library, settings, seed: speed.Timing(12, None, 14))
    monkeypatch.setattr(speed, "time_ours", lambda script, seed: speed.Timing(seed, 500, 7))
    (row,) = speed.Speed(seeds=(1, 4, 6)).compare(MATCHES[0])
    assert row[3:9] == ["1.0 4.0 6.0", "12.0 12.0 12.0", "3.00", "7.0 7.0 7.0", "14.0 14.0 14.0", "2.00"]


def test_memory_measures_a_fresh_run_and_a_resumed_one(capsys):
    assert main(["memory", "--buffer-size", "300"]) == 0
    fresh, resumed, checkpoint = map(float, re.findall(r"([\d.]+) GB", capsys.readouterr().out))
    assert 0 < checkpoint < min(fresh, resumed) < 5
