import shutil
from pathlib import Path

from helpers import ENV, QUICK, ROOT, python


def test_an_installed_copy_trains_and_finds_its_suites():
    shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "runs", "sweeps", "wandb")
    )
    done = python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site", "./source")
    assert done.returncode == 0, done.stderr
    shutil.rmtree("source")
    env = ENV | {"PYTHONPATH": str(Path("site").absolute())}
    assert "Evaluation return" in python("-m", "c51", *QUICK.split(), env=env).stdout
    assert "site/c51.py" in python("-m", "benchmark", "run", "classic", "--dry-run", env=env).stdout
