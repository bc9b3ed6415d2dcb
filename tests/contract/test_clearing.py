"""Taking the cluster off a host, with real mounts in the host's own mount namespace."""

import pytest

from keelwright.errors import KeelwrightError
from keelwright.execute.dismantle import dismantle_script
from keelwright.model import paths, steps
from keelwright.model.services import CONTAINERD, KUBELET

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
    node.run(dismantle_script(steps.Dismantle(host="cp1", reason="", host_uid="one", **options)))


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


@pytest.mark.parametrize("folder", ["/var/log/pods", paths.PROGRAMS, paths.SET_ASIDE, paths.SNAPSHOTS])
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
