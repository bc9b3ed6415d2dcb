"""Real clusters on the clouds' stand-ins, whose instances are lab machines."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from keelwright.hoststate.lock import EXPIRY_SECONDS
from keelwright.model.catalog.versions import NEWEST_KUBERNETES
from keelwright.providers.lab import lab as labs
from tests.clouds import guard
from tests.clouds.lab_backing import LabMachines
from tests.clouds.stage import LAST_BYTES, SERVERS, cluster_file, serving
from tests.lab.harness import Lab

DISK = "echo $(findmnt -no SOURCE /var/lib/keelwright) $(blkid -p -o value -s UUID /dev/disk/by-id/*)"


@pytest.fixture(params=SERVERS)
def cloud(request):
    machines = labs.Lab(f"test-{request.param}")
    if machines.exists:
        machines.remove()
    folder = Path(tempfile.mkdtemp(prefix=f"{machines.name}-"))
    machines.prepare(labs.free_subnet())
    backing = LabMachines(machines, folder)
    try:
        with serving(request.param, folder, backing, subnet=machines.subnet) as server:
            yield server, machines, Lab(machines.name, folder, (sys.executable, guard.__file__))
    finally:
        # pytest shows it if the test has failed.
        sys.stdout.write(backing.account())
        backing.close()
        machines.remove()
        shutil.rmtree(folder)
    assert not backing.faults


def key_in(path):
    return path.with_suffix(".pub").read_text().strip()


def write_file(server, machines, lab, names=tuple(LAST_BYTES)):
    prefix = str(machines.subnet.network_address).rpartition(".")[0]
    access = {"sshKeys": [key_in(machines.login_key)], "allowFrom": [f"{prefix}.2"]}
    document = cluster_file(server, names, prefix=prefix, name=machines.name, **access)
    document |= {"kubernetes": {"version": NEWEST_KUBERNETES}, "artifacts": {"source": "packages"}}
    YAML(typ="safe").dump(document | {"ssh": {"identityFile": str(machines.login_key)}}, lab.file)
    return document


@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_the_only_host_is_checked_first_and_replaced_in_one_run_however_long_its_successor_boots(cloud, monkeypatch):
    server, machines, lab = cloud
    write_file(server, machines, lab, ("cp1",))
    lab.apply()
    members, before = lab.members(), server.of_host("cp1")

    with lab.editing() as spec:
        spec["provider"]["machineType"] = "m6g.large"
    calls = server.weather.now
    assert "m6g.large is arm64" in lab.run("apply", "--yes", "--allow-outage", code=2).stderr
    assert server.weather.changes[-1] <= calls and server.of_host("cp1") == before

    with lab.editing() as spec:
        spec["provider"] |= {"machineType": server.machine_types[0], "instanceProfile": {"controlPlane": "Masters"}}
    lab.apply()
    assert server.profile_of == {before["instance"]: "Masters"}

    # A real console is minutes behind. Meanwhile no host holds the lock.
    console, first_read = server.backing.console, {}

    def late_console(instance):
        is_early = time.monotonic() < first_read.setdefault(instance, time.monotonic()) + EXPIRY_SECONDS + 5
        return "" if is_early else console(instance)

    monkeypatch.setattr(server.backing, "console", late_console)
    lab.run("replace", "cp1", "--yes", "--allow-outage")
    after = server.of_host("cp1")
    assert [kind for kind in before if before[kind] != after[kind]] == ["instance"]
    assert lab.members() == members and server.profile_of[after["instance"]] == "Masters"
    assert server.backing.history[-1] == {lab.address("cp1")}
    assert lab.json("plan")["steps"] == []


@pytest.mark.timeout(1800)
def test_a_cluster_is_made_a_control_plane_node_is_replaced_and_destroy_leaves_the_disks(cloud):
    server, machines, lab = cloud

    def on(host, script):
        return subprocess.check_output(machines.ssh_command(host, [script]), text=True, timeout=60).strip()

    document = write_file(server, machines, lab)
    addresses = {host["address"] for host in document["hosts"]}

    lab.apply()
    assert server.backing.history[-1] == addresses and set(server.backing.routes.values()) == addresses
    assert len({server.zone_of(name) for name in lab.hosts()}) == 3
    assert lab.json("plan")["steps"] == []

    members, resources, disk = lab.members(), server.of_host("cp1"), on("cp1", DISK)
    assert disk.startswith("/dev/") and len(disk.split()) == 2, disk
    on("cp1", "touch /root/old")
    server.backing.history.clear()
    lab.run("replace", "cp1", "--yes")
    assert [kind for kind, was in resources.items() if server.of_host("cp1")[kind] != was] == ["instance"]
    assert lab.members() == members and on("cp1", DISK).split()[1] == disk.split()[1]
    assert on("cp1", "ls /root") == ""
    assert server.backing.history == [addresses - {lab.address("cp1")}, addresses]

    colleague = lab.folder / "colleague"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", colleague], check=True)
    with lab.editing() as spec:
        spec["provider"]["sshKeys"].append(key_in(colleague))
    lab.apply()
    with lab.editing() as spec:
        spec["ssh"]["identityFile"] = str(colleague)
    assert lab.json("plan")["steps"] == []

    lab.run("destroy", "--yes", "--name", lab.spec()["name"])
    assert [kind for kind, _ in server.inventory()] == ["disks"] * 3
    assert machines.machines() == []
    lab.run("destroy", "--yes", "--name", lab.spec()["name"], "--discard-data")
    assert server.inventory() == [] and not list(lab.folder.glob("disk-*"))
