import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import worldbatch as wb
from tests.learn.toys import each_learner, read_log


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="gloo is pinned to loopback by its Unix name")
@each_learner
def test_two_ranks_see_different_worlds_and_make_one_run(learner, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *launch.split(), Path(__file__).with_name("ranked_run.py"), tmp_path]
    command.append(learner)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    subprocess.run(
        command, check=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    )

    run, first = tmp_path / "run", load_file(tmp_path / "0")
    for other in load_file(tmp_path / "1"), wb.load_policy(tmp_path / "whole").agent.state_dict():
        torch.testing.assert_close(first, dict(other), rtol=0, atol=0)
    log = read_log(run)
    assert [line["iteration"] for line in log] == list(range(1, len(log) + 1))
    assert 512 < log[0]["steps"] <= 1024
    assert [int(each.name) for each in sorted(run.glob("checkpoints/*"))] == [0, 2, len(log)]
    assert len(list((tmp_path / "whole").glob("events.*"))) == 1
    state = load_file(run / "checkpoints/00000000/trainer.safetensors")
    assert not torch.equal(state["rank0.snapshot"], state["rank1.snapshot"])
