"""The Slurm script, run against stand-ins for Slurm's commands, and the TFJob's command."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tests.commands import run
from tfspk.training.distributed.cluster import Cluster

DEPLOY = Path(__file__).parents[1] / "deploy"
STAND_INS = {
    "scontrol": "printf 'node1\\nnode2\\n'",
    "srun": 'shift; for n in 0 1; do SLURM_PROCID=$n "$@"; done',
    "tfspk-train": 'printf "%s\\t%s\\n" "$TF_CONFIG" "$2"',
}


def test_the_slurm_script_gives_each_task_its_tf_config(tmp_path, monkeypatch):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "node[1-2]", "SLURM_CPUS_PER_TASK": "2"}
    environment = job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", DEPLOY / "train.slurm", "--data", "my $speech"]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert len(lines) == 2
    for number, (config, data) in enumerate(line.split("\t") for line in lines):
        monkeypatch.setenv("TF_CONFIG", config)
        assert Cluster.from_environment() == Cluster(number, 2)
        assert json.loads(config)["cluster"] == {"worker": ["node1:20007", "node2:20007"]}
        assert data == "my $speech"


def test_the_tfjob_has_a_valid_command_whose_batch_its_gpus_can_share(capsys):
    job = yaml.safe_load((DEPLOY / "tfjob.yaml").read_text())
    workers = job["spec"]["tfReplicaSpecs"]["Worker"]
    (container,) = workers["template"]["spec"]["containers"]
    params = json.loads(run(capsys, "train", *container["args"], "--dry-run").out)
    gpus = workers["replicas"] * container["resources"]["limits"]["nvidia.com/gpu"]
    assert params["train"]["batch_size"] % gpus == 0
