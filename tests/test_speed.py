import importlib

import pytest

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
    monkeypatch.setattr(speed, "time_sb3", lambda settings, seed: speed.Timing(12, None))
    monkeypatch.setattr(speed, "time_ours", lambda script, seed: speed.Timing(seed, 500))
    (row,) = speed.Speed(seeds=(1, 4, 6)).compare(MATCHES[0])
    assert row[3:6] == ["1.0 4.0 6.0", "12.0 12.0 12.0", "3.00"]
