"""Two gloo processes on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dc_compile import CompileError
from tests.runtime import distributed_job
from tests.runtime.test_generic import mlp
from tests.support import assert_close

JOB = ["-m", "tests.runtime.distributed_job"]
ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def environment(**more):
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return os.environ | {"OMP_NUM_THREADS": "1"} | loopback | more


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [*torchrun, *JOB, "matches", folder]
    done = subprocess.run(command, env=environment(), cwd=ROOT, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return folder, [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.slow
def test_the_ranks_end_with_the_weights_of_one_process(job):
    for name, stock, dataset in distributed_job.cases():
        losses, weights = distributed_job.train(stock, dataset, seed=0)
        first, second = (results[name] for results in job[1])
        assert (first[2] == "generic") == (name in ("batch norm", "sum"))
        assert_close(first[0], losses)
        assert first[1].keys() == weights.keys()
        for key, wanted in weights.items():
            assert_close(first[1][key], wanted, 1e-3)
            assert torch.equal(first[1][key], second[1][key]), (name, key)


@pytest.mark.slow
def test_only_the_first_rank_writes_and_all_resume(job):
    folder, results = job
    assert {path.parent.name[-1] for path in folder.glob("*/checkpoint*")} == {"0"}
    assert [each["restored"] for each in results] == [9, 9]


@pytest.mark.slow
def test_ranks_that_disagree_about_the_data_are_told(job):
    for results in job[1]:
        assert "different datasets" in results["datasets"]
        assert "different numbers of batches" in results["generators"]


@pytest.mark.slow
def test_a_dead_rank_ends_the_job(tmp_path):
    """Without torchrun, which would end the survivor itself."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = [sys.executable, *JOB, "dies", tmp_path]
    ranks = [
        subprocess.Popen(
            command, env=environment(RANK=rank, **shared), cwd=ROOT, stderr=subprocess.PIPE
        )
        for rank in "01"
    ]
    try:
        errors = [rank.communicate(timeout=120)[1].decode() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [1, 3]
    assert "Rank 0 lost another rank" in errors[0]


def test_without_a_launcher_the_error_names_torchrun():
    model = mlp()
    with pytest.raises(CompileError, match="torchrun"):
        model.compile(distributed=True)
    assert model.compile_status.family is None
