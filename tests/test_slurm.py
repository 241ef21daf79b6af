"""A sweep on a real one-node Slurm. As root, with slurmctld, slurmd, slurm-client and munge: pytest -m slurm"""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import ENV, QUICK, background, curve, python, saved_step, wait_until

pytestmark = pytest.mark.slurm

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
KillWait=3
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=test Nodes=ALL Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def cluster(monkeypatch):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: output("sinfo", "--noheader", "--format=%T") == "idle")
        stack.callback(output, "scancel", "--partition=test")
        yield ENV | {"SLURM_CONF": str(folder / "slurm.conf"), "GATE": "gate"}


def test_a_sweep_that_is_cancelled_and_then_requeued_ends_as_an_unbroken_one(cluster):
    def sweep(options):
        flags = f"{QUICK} --total-timesteps 1500 --checkpoint-frequency 150"  # long enough to meet the gate each time
        return f"-m benchmark run --scripts dqn --env-ids toy_envs:Untidy-v0 --seeds 1 2 {options} -- {flags}".split()

    def starts():
        return [log.read_text().count("Training from step") for log in Path("s/logs").glob("*")]

    def queue():
        return output("squeue", "--noheader", "--array", "--format=%i %T").splitlines()

    assert python(*sweep("--out unbroken")).returncode == 0
    on_slurm = sweep("--out s --slurm --partition test --minutes 10 --memory-gb 2")
    Path("gate").touch()
    with background(*on_slurm, env=cluster) as runner:
        wait_until(lambda: [saved_step(folder) >= 300 for folder in Path("s").glob("runs/*")] == [True, True])
        runner.terminate()
        assert runner.wait(60) == 130
    wait_until(lambda: not queue())

    with background(*on_slurm, env=cluster) as runner:
        wait_until(lambda: starts() == [2, 2])
        job = queue()[0].split()[0]
        output("scontrol", "requeue", job)
        wait_until(lambda: f"{job} PENDING" in queue())
        output("scontrol", "update", f"JobId={job}", "StartTime=now")  # or it would wait two minutes
        wait_until(lambda: sorted(starts()) == [2, 3], seconds=300)
        Path("gate").unlink()
        assert runner.wait(120) == 0
    assert [log.read_text().count("Training from step 0") for log in Path("s/logs").glob("*")] == [1, 1]
    for folder in Path("unbroken").glob("runs/*"):
        assert curve(folder) == curve(Path("s/runs", folder.name))
