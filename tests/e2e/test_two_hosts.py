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
from support.program import start_command
from support.running import finish, wait_for_step

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"),
]

NETWORK = "10.77.0"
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
            # mpirun waits for its daemon on the other host as long as TCP does: 25 s with this, not 15 min.
            run_command(["ip", "netns", "exec", space, "sysctl", "net.ipv4.tcp_retries2=6"])
            for link in ("lo", "wire"):
                run_command(["ip", "-n", space, "link", "set", link, "up"])

    def set_link(self, state):
        run_command(["ip", "-n", self.spaces[1], "link", "set", "wire", state])

    def command(self, *args):
        launch = f"exec mpirun --mca plm_rsh_agent {self.enter} -H {NETWORK}.1:2,{NETWORK}.2:2 -n 4"
        return [self.enter, f"{NETWORK}.1", launch, *args]

    def processes(self):
        listings = (run_command(["ip", "netns", "pids", space], check=False) for space in self.spaces)
        return [int(pid) for listing in listings for pid in listing.stdout.split()]

    def running_ranks(self):
        count = 0
        for pid in self.processes():
            with contextlib.suppress(OSError):
                count += Path(f"/proc/{pid}/exe").readlink().name == "embtrain"
        return count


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


def test_a_cut_link_ends_the_job_which_then_resumes(embtrain, hosts):
    timeout = 10
    changes = {"train.steps": 10**8, "runtime.timeout": f"{timeout}s", "output.checkpoint_every": 5}
    train = [embtrain.path, embtrain.write_config(small_config(NODE_AWARE, changes)), "--resume"]
    with start_command(hosts.command(*train), env=OVER_TCP) as job:
        wait_for_step("run", 7, job)
        assert hosts.running_ranks() == 4
        hosts.set_link("down")
        cut = time.monotonic()
        while hosts.running_ranks() > 0:
            assert time.monotonic() < cut + timeout + 15, "ranks outlived the time-out"
            time.sleep(0.2)
        print(f"the last rank ended {time.monotonic() - cut:.0f} s after the cut")
        result = finish(job)
        print(f"mpirun ended {time.monotonic() - cut:.0f} s after the cut")
    hosts.set_link("up")
    assert result.returncode != 0
    assert "No answer from rank 2 on host2, rank 3 on host2" in result.stderr

    steps = max(saved_steps("run")) + 3
    resumed = run_command(hosts.command(*train, "--set", f"train.steps={steps}"), env=OVER_TCP)
    assert "resuming from" in resumed.stderr
    alone = embtrain.train(small_config({"train.steps": steps}), out="alone")
    assert_close(embtrain.export("run"), embtrain.export(alone), rtol=1e-3, atol=1e-5)
