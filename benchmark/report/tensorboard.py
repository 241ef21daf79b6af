"""`python -m benchmark tensorboard`: event files from the runs' metrics."""

import shlex
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import tyro

from benchmark import UserError
from benchmark.report.records import read_metrics, run_folders

SUFFIX = ".benchmark"  # marks the event files that this command may replace


@dataclass
class TensorBoard:
    """Write TensorBoard event files for every run in a folder, finished or not."""

    folder: tyro.conf.Positional[Path]  # a run, a sweep, or any folder of runs
    out: Path | None = None  # where the files go (default: tensorboard/ in the folder)

    def main(self) -> int:
        if not find_spec("tensorboard"):
            raise UserError("tensorboard is not installed: pip install tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        if not (runs := run_folders(self.folder)):
            raise UserError(f"there are no runs in {self.folder}")
        out, failures = self.out or self.folder / "tensorboard", 0
        for run in runs:
            try:
                rows = read_metrics(run)
            except UserError as error:
                print(f"Error: {error}.", file=sys.stderr)
                failures += 1
                continue
            target = out / run.relative_to(self.folder)
            for old in target.glob(f"events.out.tfevents.*{SUFFIX}"):
                old.unlink()
            with SummaryWriter(str(target), max_queue=10_000, filename_suffix=SUFFIX) as writer:
                for row in rows:
                    step = row.pop("global_step")
                    for name, value in row.items():
                        writer.add_scalar(name, value, step)
        print(f"Wrote {len(runs) - failures} runs. See them with: {shlex.join(['tensorboard', '--logdir', str(out)])}")
        return 2 if failures else 0
