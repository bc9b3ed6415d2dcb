"""The namespace lab on a workstation with systemd and cgroup v2, which is a guest of another lab."""

import asyncio
import json
import subprocess
import sys
import sysconfig
from itertools import starmap
from pathlib import Path

import pytest

import keelwright
from keelwright.artifacts import ArtifactCache
from keelwright.model.catalog.artifacts import Artifact, revised
from keelwright.model.catalog.origins import KUBERNETES
from keelwright.model.catalog.version_rules import default_etcd, dependencies
from keelwright.providers.lab.image import ensure_image
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import eventually, running_lab

pytestmark = pytest.mark.timeout(3600)
SOURCE = Path(keelwright.__file__).parents[1]


@pytest.fixture(scope="module")
def inner():
    """Runs a command of Keelwright's inside the guest."""
    shape = ("--control-planes", "1", "--workers", "0", "--vm-workers", "1")
    with running_lab("test-v2", "--hosts-only", *shape) as lab:
        lab.run("lab", "kill", "cp1")
        # The copies keep their paths, and a checkout may be under /tmp, which the guest would hide and clean.
        lab.ssh("vm1", "systemctl mask tmp.mount; ln -s /dev/null /etc/tmpfiles.d/tmp.conf")
        lab.ssh("vm1", "systemctl poweroff", code=None)
        guest = Machines(lab.name).machine("vm1")
        eventually(lambda: not guest.is_on, "the guest is off", 300)
        copy_into(guest, [*this_python(), SOURCE, ensure_image(lab.cache, print), *warm_cache(lab)])
        lab.run("lab", "start", "vm1")

        def run(words, code=0):
            environment = f"PYTHONPATH={SOURCE} KEELWRIGHT_CACHE={lab.cache}"
            return lab.ssh("vm1", f"{environment} {sys.executable} -m keelwright {words}", code=code)

        run.shell = lambda script: lab.ssh("vm1", script)
        yield run


def this_python():
    """Of the system's own folder of programs, only the interpreter: the others must stay the guest's."""
    binary = Path(sys.executable).resolve()
    library = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    paths = [binary if binary.parent == Path("/usr/bin") else binary.parent, library, Path(sys.prefix)]
    return [*filter(Path.exists, paths), Path(sysconfig.get_path("stdlib"))]


def warm_cache(lab):
    """The guest reaches no package source."""
    cache, version = ArtifactCache(lab.cache), lab.spec()["kubernetes"]["version"]
    wanted = {**dict.fromkeys(KUBERNETES, version), "etcd": default_etcd(version), **dependencies(version)}
    for artifact in starmap(Artifact, wanted.items()):
        asyncio.run(cache.get(revised(artifact), "amd64"))
    return [lab.cache / "blobs", lab.cache / "index"]


def copy_into(guest, paths):
    script = """
        mount -o loop "$1/root.ext4" "$1/work"; target=$1/work; shift
        tar -c "$@" | tar -x -C "$target"
        umount "$target"
    """
    subprocess.run(["unshare", "--mount", "sh", "-ec", script, "sh", guest.root_disk, *paths], check=True)


def test_a_host_gets_every_controller_and_survives_reloads_reboots_and_power_cuts(inner):
    inner("lab up --hosts-only --control-planes 1 --workers 0")
    ask = "lab ssh cp1 -- 'systemctl is-system-running --wait; cat /sys/fs/cgroup/cgroup.controllers'"
    wanted = {"running", "cpu", "cpuset", "memory", "pids"}
    inner.shell("systemctl daemon-reload")
    assert wanted <= set(inner(ask).split())
    inner("lab ssh cp1 -- 'touch /run/before; systemctl reboot'", code=None)
    eventually(lambda: inner("lab ssh cp1 -- 'ls /run/before || echo new'", code=None) == "new", "it is back", 600)
    assert wanted <= set(inner(ask).split())
    inner("lab kill cp1")
    inner("lab start cp1")
    assert wanted <= set(inner(ask).split())


def test_a_cluster_runs_on_it(inner):
    checks = json.loads(inner("lab up -o json"))["checks"]
    assert {check["outcome"] for check in checks} == {"passed"}


def test_lab_down_leaves_no_cgroup_and_no_unit(inner):
    # A process that the lab did not start keeps the scope from ending by itself.
    inner.shell("""
        cd /sys/fs/cgroup/machine.slice/keelwright-*/firmware
        sleep 600 >/dev/null 2>&1 &
        echo $! >cgroup.procs
    """)
    inner("lab down")
    traces = "find /sys/fs/cgroup -name 'keelwright-*'; systemctl list-units -q --all 'keelwright-*'; losetup"
    assert inner.shell(traces) == ""
