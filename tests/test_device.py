"""Every script trains, saves and resumes on a device other than the CPU."""

import pytest
from helpers import ALL_VECTOR, ATARI, python, read

PROGRAM = """
import importlib, sys
import stand_in_device

def stop_after(*given):
    checkpoint(*given)
    raise KeyboardInterrupt

for name, flags in zip(sys.argv[1::2], sys.argv[2::2]):
    script, folder = importlib.import_module(name.split("-")[0]), ["--run-dir", name]
    checkpoint = script.Run.checkpoint
    script.Run.checkpoint = stop_after
    try:
        script.main([*flags.split(), "--device", "standin", *folder])
    except SystemExit as stop:
        assert "Resume with" in stop.code, stop.code
    script.Run.checkpoint = checkpoint
    script.main(folder)
"""
VECTOR_FLAGS = "--env-id toy_envs:Board-v0 --total-timesteps 40 --learning-starts 8 --batch-size 4 --hidden-sizes 8 8"
VECTOR_FLAGS += " --eval-episodes 1 --eval-frequency 30 --checkpoint-frequency 20 --target-network-frequency 16"
ATARI_FLAGS = "--total-timesteps 40 --learning-starts 8 --train-frequency 8 --batch-size 2 --channels 1 --hidden-size 4"
ATARI_FLAGS += " --num-envs 2 --max-episode-steps 12 --eval-episodes 1 --checkpoint-frequency 20"
RUNS = {name: VECTOR_FLAGS for name in ALL_VECTOR} | {name: ATARI_FLAGS for name in ATARI}
RUNS |= {f"{name}-risk": f"{VECTOR_FLAGS} --cvar 0.5 --double-q" for name in ("c51", "qrdqn", "fqf")}
RUNS["c51_atari_100k"] += " --no-bf16"  # the default on a GPU
RUNS["c51-outliers"] = f"{VECTOR_FLAGS} --env-id benchmark.envs:Penalty-v0"
RUNS |= {f"{name}-paper": f"{RUNS[name]} --paper" for name in ("iqn", "fqf", "iqn_atari")}


def test_a_few_updates_a_checkpoint_and_a_resume():
    done = python("-c", PROGRAM, *(word for run in RUNS.items() for word in run))
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("Training from step 20 on standin") == len(RUNS)
    assert [read(name, "result.json")["steps"] for name in RUNS] == [40] * len(RUNS)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [("x + torch.ones(2)", "two devices"), ("x.double()", "no float64"), ("x.numpy()", "numpy")],
)
def test_the_stand_in_refuses_what_a_gpu_would(mistake, complaint):
    done = python("-c", f"import torch, stand_in_device; x = torch.ones(2, device='standin') * 2; print(1); {mistake}")
    assert done.stdout == "1\n" and complaint in done.stderr.splitlines()[-1]
