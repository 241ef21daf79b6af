"""`python -m benchmark memory`: the peak memory of an Atari run whose replay is full."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmark import UserError
from benchmark.scripts import find_script, script_path
from benchmark.sweep.local import ONE_THREAD
from benchmark.text import table


@dataclass
class Memory:
    """Fill a replay by random play, learn, save a checkpoint, and then resume from it and save again."""

    env_id: str = "ALE/MsPacman-v5"  # the game
    buffer_size: int = 1_000_000  # a million takes about ten minutes to fill
    script: str = "c51_atari"  # an Atari script

    def main(self) -> int:
        full = self.buffer_size
        flags = f"--buffer-size {full} --learning-starts {full} --total-timesteps {full + 800} --end-e 1 --device cpu"
        flags += f" --eval-frequency 0 --eval-episodes 1 --max-episode-steps 5000 --checkpoint-frequency {full + 100}"
        with tempfile.TemporaryDirectory() as folder:
            script, checkpoint = script_path(find_script(self.script, Path())), Path(folder, "checkpoint.pt")
            command = [sys.executable, str(script), "--run-dir", folder]
            fresh = peak_bytes([*command, "--env-id", self.env_id, *flags.split()], stop_at=checkpoint)
            checkpoint_size = checkpoint.stat().st_size
            resumed = peak_bytes([*command, "--checkpoint-frequency", "400"])
        row = [self.env_id, full, *(f"{size / 1e9:.2f} GB" for size in (fresh, resumed, checkpoint_size))]
        print(table(["game", "replay", "peak, fresh", "peak, resumed", "checkpoint"], [row]))
        return 0


def peak_bytes(command: list[str], stop_at: Path | None = None) -> int:
    """The command's peak resident memory. It is killed once `stop_at` exists."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | ONE_THREAD)
    try:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if stop_at and stop_at.exists():
                os.kill(process.pid, signal.SIGKILL)
            time.sleep(0.05)
    finally:
        process.kill()
    if not (stop_at.exists() if stop_at else ended[1] == 0):
        raise UserError("the measured run failed")
    return ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
