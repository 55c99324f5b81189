"""Two network namespaces, joined by one link, stand for two hosts that talk over TCP."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from support import assert_close, run_command, small_config, small_data, write_data
from support.checkpoints import saved_steps
from support.program import assert_one_error, start_command
from support.running import finish, logged_step, wait_for_step

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"),
]

NETWORK = "10.77.0"
TIMEOUT = 10
OVER_TCP = {
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_btl_tcp_if_include": "wire",
    "OMPI_MCA_oob_tcp_if_include": "wire",
    "OMPI_MCA_plm": "rsh",
}
NODE_AWARE = {
    "sharding": {"tables": {"user": {"type": "table_row_wise"}, "item": {"type": "grid"}}},
    "runtime.device": "cpu",
}


class Hosts:
    def __init__(self):
        self.spaces = [f"embtrain-{os.getpid()}-{i}" for i in (1, 2)]
        # Stands in for ssh: `enter ADDRESS COMMAND` runs the command on that host.
        self.enter = Path("enter").resolve()
        self.enter.write_text(
            "#!/bin/bash\nn=${1##*.}\nshift\n"
            f'exec ip netns exec embtrain-{os.getpid()}-$n unshare --uts bash -c "hostname host$n; $*"\n'
        )
        self.enter.chmod(0o755)

    def create(self):
        for space in self.spaces:
            run_command(["ip", "netns", "add", space])
        first, second = self.spaces
        run_command(
            ["ip", "-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second]
        )
        for number, space in enumerate(self.spaces, 1):
            run_command(["ip", "-n", space, "address", "add", f"{NETWORK}.{number}/24", "dev", "wire"])
            for link in ("lo", "wire"):
                run_command(["ip", "-n", space, "link", "set", link, "up"])

    def set_link(self, state):
        run_command(["ip", "-n", self.spaces[1], "link", "set", "wire", state])

    def command(self, *args):
        # Without the mapping, Open MPI 5 would oversubscribe the first host.
        places = f"-H {NETWORK}.1:2,{NETWORK}.2:2 --map-by ppr:2:node"
        launch = f"exec mpirun --mca plm_rsh_agent {self.enter} {places} -n 4"
        return [self.enter, f"{NETWORK}.1", launch, *args]

    def processes(self):
        listings = (run_command(["ip", "netns", "pids", space], check=False) for space in self.spaces)
        return [int(pid) for listing in listings for pid in listing.stdout.split()]

    def running_ranks(self):
        ranks = []
        for pid in self.processes():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/exe").readlink().name == "embtrain":
                    ranks.append(pid)
        return ranks


@pytest.fixture
def hosts():
    write_data("train.h5", **small_data())
    hosts = Hosts()
    try:
        hosts.create()
        yield hosts
    finally:
        for pid in hosts.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for space in hosts.spaces:
            run_command(["ip", "netns", "delete", space], check=False)


def test_node_aware_sharding_across_hosts_gives_the_one_rank_model(embtrain, hosts):
    alone = embtrain.export(embtrain.train(small_config(), out="alone"))
    shown = run_command(hosts.command(embtrain.path, "doctor", "--device", "cpu"), env=OVER_TCP).stdout
    assert "rank 1 on host1" in shown
    assert "rank 2 on host2" in shown
    run_command(hosts.command(embtrain.path, embtrain.write_config(small_config(NODE_AWARE))), env=OVER_TCP)
    assert_close(embtrain.export("run"), alone)


def endless_training(embtrain):
    changes = {"train.steps": 10**8, "runtime.timeout": f"{TIMEOUT}s", "output.checkpoint_every": 5}
    return [embtrain.path, embtrain.write_config(small_config(NODE_AWARE, changes)), "--resume"]


def test_a_cut_link_ends_the_job_within_the_time_out_and_it_resumes(embtrain, hosts):
    train = endless_training(embtrain)
    with start_command(hosts.command(*train), env=OVER_TCP) as job:
        wait_for_step("run", 7, job)
        assert len(hosts.running_ranks()) == 4
        hosts.set_link("down")
        cut = time.monotonic()
        while job.poll() is None or hosts.running_ranks():
            assert time.monotonic() < cut + TIMEOUT, "the job outlived the time-out"
            time.sleep(0.05)
        print(f"mpirun and all ranks had ended {time.monotonic() - cut:.1f} s after the cut")
        hosts.set_link("up")  # the far side's daemon shares our pipes until it hears of the end
        result = finish(job)
    assert result.returncode == 1
    assert "No answer from rank 2 on host2, rank 3 on host2" in result.stderr

    steps = max(saved_steps("run")) + 3
    resumed = run_command(hosts.command(*train, "--set", f"train.steps={steps}"), env=OVER_TCP)
    assert "resuming from" in resumed.stderr
    alone = embtrain.train(small_config({"train.steps": steps}), out="alone")
    assert_close(embtrain.export("run"), embtrain.export(alone), rtol=1e-3, atol=1e-5)


def test_a_link_that_returns_in_time_costs_nothing(embtrain, hosts):
    with start_command(hosts.command(*endless_training(embtrain)), env=OVER_TCP) as job:
        wait_for_step("run", 2, job)
        hosts.set_link("down")
        time.sleep(2)
        stuck = logged_step("run")
        hosts.set_link("up")
        wait_for_step("run", stuck + 20, job)
        assert len(hosts.running_ranks()) == 4


def test_a_stalled_rank_on_a_host_that_answers_is_removed_by_mpirun(embtrain, hosts):
    with start_command(hosts.command(*endless_training(embtrain)), env=OVER_TCP) as job:
        wait_for_step("run", 2, job)
        os.kill(hosts.running_ranks()[-1], signal.SIGSTOP)
        result = finish(job)
    assert_one_error(result, "No answer from rank", "on host2. ", status=1)
    assert not hosts.running_ranks()
