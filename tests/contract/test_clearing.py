"""Taking the cluster off a host, with real mounts in the host's own mount namespace."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from keelwright.errors import KeelwrightError
from keelwright.execute.host.reset import erase_keys, erasing_script, reset_script
from keelwright.fleet import Fleet
from keelwright.hoststate import records
from keelwright.model import paths, steps
from keelwright.model.reports.events import ignore
from keelwright.model.services import CONTAINERD, KUBELET
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import DEFAULT_FOLDER, series_of
from keelwright.model.state.record import Enrolled, Uncleared, seal
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps.keys import EraseKeys
from keelwright.observe import host as observing
from keelwright.plan.operations.destroy import plan_destroy
from keelwright.plan.recording import identity_of
from keelwright.providers.existing import ExistingMachines
from tests.unit import samples

VOLUME = "pods/1/volumes/local 0\\volume"


@pytest.fixture
def node(host):
    host.put("/usr/local/bin/systemctl", "#!/bin/sh\n", 0o755)
    host.put(paths.manifest(KUBELET), f"{paths.UNITS}/{KUBELET}.service\n")
    host.put(paths.manifest(CONTAINERD), "")
    host.put(paths.IDENTITY, '{"hostUid":"one"}')
    host.put("/opt/volume/rows", "precious")
    return host


def clear(node, **options):
    node.run(reset_script(steps.ResetNode(host="cp1", reason="", host_uid="one", **options)))


def mount_volume(node, place):
    node.run(f"mkdir -p '{place}'; mount -n --bind /opt/volume '{place}'")


@pytest.mark.parametrize(
    "layout",
    [
        "mkdir /var/lib/kubelet",
        "mkdir '/opt/big disk'; ln -s '/opt/big disk' /var/lib/kubelet",
        "mkdir /opt/disk /var/lib/kubelet; mount -n --bind /opt/disk /var/lib/kubelet",
    ],
    ids=["folder", "symlink", "mount"],
)
def test_a_pods_volume_is_unmounted_and_keeps_its_data(node, layout):
    node.run(layout)
    mount_volume(node, f"/var/lib/kubelet/{VOLUME}")
    clear(node)
    assert node.run("cat /opt/volume/rows; ls -A /var/lib/kubelet/") == "precious"


def test_a_volume_that_stays_mounted_stops_the_clearing(node):
    node.run("mkdir /opt/disk; ln -s /opt/disk /var/lib/kubelet")
    mount_volume(node, f"/var/lib/kubelet/{VOLUME}")
    node.put("/usr/local/bin/umount", "#!/bin/sh\nexit 32\n", 0o755)
    with pytest.raises(KeelwrightError, match=r"/opt/disk/pods/1/.* is mounted"):
        clear(node)
    assert node.path("/opt/volume/rows").exists() and node.path(paths.IDENTITY).exists()


@pytest.mark.parametrize("folder", ["/var/log/pods", paths.BINARIES, paths.SET_ASIDE, paths.SNAPSHOTS])
def test_no_other_folder_is_deleted_through_a_mount(node, folder):
    mount_volume(node, f"{folder}/a/b")
    with pytest.raises(KeelwrightError, match=f"{folder}/a/b is mounted"):
        clear(node, discard_data=True)
    assert node.path("/opt/volume/rows").exists()


def test_data_is_set_aside_and_the_certificates_are_not(node):
    for path in (f"{paths.PKI}/kubelet-client.key", f"{paths.ETCD_DATA}/member"):
        node.put(path, "")
    clear(node)
    assert node.run(f"ls {paths.STATE}; ls {paths.SET_ASIDE}/*").split() == ["set-aside", "etcd", "identity.json"]


@pytest.mark.parametrize("is_removed", [True, False], ids=["removed", "demoted"])
def test_a_former_control_plane_node_keeps_no_key(node, is_removed):
    record = samples.record()
    name, text = f"{series_of(record)}-20260101T000000.000Z.tar.zst", records.encode(seal(record, None, 1))
    holding = (
        paths.RECORD,
        f"{DEFAULT_FOLDER}/{name}",
        f"{DEFAULT_FOLDER}/before-restore/{name}.partial",
        f"{paths.STATE}/kubeadm/ca",
    )
    for path in (*holding, f"{paths.SET_ASIDE}/earlier/record", "/etc/kubernetes/admin.conf"):
        node.put(path, text)
    for path in (f"{paths.ETCD_DATA}/db", f"{DEFAULT_FOLDER}/{name}.age", f"{DEFAULT_FOLDER}/other-{name}"):
        node.put(path, "stays")
    if is_removed:
        clear(node)
    assert node.run(erasing_script(record)) == ""
    assert node.run(f"grep -rl 'PRIVATE KEY' {paths.STATE} /etc || true") == ""
    assert len(node.run(f"grep -rlx stays {paths.STATE}").split()) == 3


def test_what_a_plain_destroy_set_aside_can_be_discarded_later(node):
    def planned(discard_data):
        state = observing.parse(node.run(observing.SCRIPT), "cp1", "192.0.2.11", 0, 0)
        snapshot = Snapshot(samples.NOW, {"cp1": state})
        return plan_destroy(record.spec, snapshot, fenced=(), discard_data=discard_data).steps

    record = samples.record()
    node.put("/run/systemd/system/there", "")
    node.put("/usr/local/bin/systemctl", '#!/bin/sh\n[ "$1" != is-active ] || for u; do echo inactive; done\n', 0o755)
    node.put(paths.IDENTITY, identity_of(record, "cp1").model_copy(update={"host_uid": "one"}).model_dump_json())
    clear(node)
    assert planned(False) == ()
    (step,) = planned(True)
    node.run(reset_script(step))
    assert (node.run(f"ls -A {paths.STATE}"), planned(True)) == ("", ())


def test_a_control_plane_node_that_has_left_is_reached_again_or_else_noted_as_uncleared(node):
    record, spec = samples.record(), ClusterSpec.model_validate_json(node.cluster_file())
    step = EraseKeys(host="cp1", reason="", former=Enrolled(host=spec.hosts[0], uid="one"), has_left=True)

    async def uncleared():
        fleet = Fleet(ExistingMachines(spec, Path(), ignore))
        context = SimpleNamespace(fleet=fleet, record=record, journal_updates={}, emit=ignore)
        await erase_keys(context, step)
        await fleet.close()
        return context.journal_updates.get("uncleared")

    node.put(paths.RECORD, records.encode(seal(record, None, 1)))
    clear(node)
    assert asyncio.run(uncleared()) is None
    assert node.run(f"ls {paths.SET_ASIDE}/*").split() == ["identity.json"]
    node.power_off()
    assert asyncio.run(uncleared()) == (Uncleared(name="cp1"),)
