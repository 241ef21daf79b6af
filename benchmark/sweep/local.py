"""Run a sweep's jobs as processes on this machine."""

import os
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO

import psutil
from tqdm import tqdm

from benchmark.saved.folder import FAILED, Job, Sweep

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_locally(sweep: Sweep, jobs: list[Job], workers: int) -> None:
    waiting = list(jobs)
    running: list[tuple[Job, subprocess.Popen, IO[bytes]]] = []
    announced: set[str] = set()
    tqdm.set_lock(threading.RLock())  # its own lock would start a second process
    bar = tqdm(total=len(jobs), unit="run", disable=None)

    def ended(job: Job) -> None:
        bar.update()
        outcome = "complete" if sweep.is_complete(job) else "FAILED"
        bar.write(f"[{len(jobs) - len(waiting) - len(running)}/{len(jobs)}] {job.name}: {outcome}")

    try:
        while waiting or running:
            held_elsewhere = 0  # such a run takes up a worker's core too
            for job in list(waiting):
                if len(running) + held_elsewhere >= workers:
                    break
                if (log := sweep.lock(job)) is None:
                    held_elsewhere += 1
                    if job.name not in announced:
                        announced.add(job.name)
                        bar.write(f"{job.name}: waiting, since another process is running it")
                    continue
                waiting.remove(job)
                process = subprocess.Popen(
                    sweep.command(job), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | ONE_THREAD
                )
                running.append((job, process, log))
            time.sleep(0.1)
            for job, process, log in list(running):
                if process.poll() is not None:
                    running.remove((job, process, log))
                    with log:
                        if not sweep.is_complete(job):
                            log.write(f"{FAILED} {process.returncode}.\n".encode())
                    ended(job)
    except BaseException:
        kill_children()
        raise
    finally:
        bar.close()


def kill_children() -> None:
    """A script can be killed at any instant, so there is nothing to wait for."""
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=5)
