"""A cloud machine's script, run as root on real disks, in a throw-away copy of this machine's file system."""

import os
import subprocess

import pytest

from keelwright.execute.endpoint.cloud import keys_script
from keelwright.model.state.record import Identity
from keelwright.providers.cloud import first_boot
from tests.clouds.backing import host_key_of

DEVICE = "/dev/disk/by-id/state"
KEY = f"{host_key_of('ann')} it's $(ann)"
# The root file system is overlaid, and /dev and /run are empty, so that nothing outside is written.
MACHINE = f"""
set -e
mount -t tmpfs tmpfs scratch
mkdir scratch/upper scratch/work scratch/root
root=$PWD/scratch/root
mount -t overlay overlay -o lowerdir=/,upperdir=scratch/upper,workdir=scratch/work $root
mount -t proc proc $root/proc
for folder in dev run etc/ssh etc/sudoers.d; do mkdir -p $root/$folder; mount -t tmpfs tmpfs $root/$folder; done
mknod -m 666 $root/dev/null c 1 3
mknod -m 666 $root/dev/urandom c 1 9
mkdir -p $root/dev/disk/by-id
loop=$(losetup --find --show disk)
trap 'losetup --detach $loop' EXIT
cp -a $loop $root{DEVICE}
cp host_key $root/etc/ssh/ssh_host_ed25519_key
cp script $root/run/script
rm -f $root/usr/bin/systemctl
ln -s true $root/usr/bin/systemctl
chroot $root sh -c "$1"
"""


@pytest.fixture(autouse=True)
def _as_root():
    assert os.geteuid() == 0, "these tests need root, to mount disks"


@pytest.fixture
def boot(tmp_path):
    (tmp_path / "scratch").mkdir()
    with (tmp_path / "disk").open("wb") as disk:
        disk.truncate(32 << 20)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", tmp_path / "host_key"], check=True)

    def run(cluster="shop", host="cp1", may_format=True, first="true", then="true"):
        (tmp_path / "script").write_text(first_boot.script(cluster, host, DEVICE, [KEY], may_format=may_format))
        commands = f"{first}; sh /run/script; {then}"
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-c", MACHINE, "sh", commands], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return first_boot.report_in(done.stdout), done.stdout

    return run


def test_a_blank_disk_is_formatted_once_and_serves_only_its_own_host(boot, tmp_path):
    identity = Identity(cluster_name="shop", cluster_uid="u", host_name="cp1", host_uid="h").model_dump_json()
    keys = "~keelwright/.ssh/authorized_keys"
    # The second run is that of GCE's next boot.
    then = f"echo '{identity}' >/var/lib/keelwright/identity.json; cat {keys}; echo changed >{keys}; sh /run/script; "
    report, output = boot(then=f"{then} cat {keys}; grep -c keelwright /etc/fstab")
    assert first_boot.host_key_in(report.key_label) == (tmp_path / "host_key.pub").read_text().strip()
    assert KEY in output.splitlines() and output.splitlines()[-2:] == ["changed", "1"]

    for other in ({"host": "cp2"}, {"cluster": "shop2"}):
        report, output = boot(**other, then="ls /var/lib/keelwright/identity.json; grep -c keelwright /etc/fstab; true")
        assert report.refusal == "it belongs to cp1 of shop" and output.splitlines()[1:] == ["0"]
    report, output = boot(then="cat /var/lib/keelwright/identity.json")
    assert report.key_label and identity in output


def test_new_keys_replace_the_old(boot):
    keys = "~keelwright/.ssh/authorized_keys"
    _, output = boot(then=f"umask 077; {keys_script([host_key_of('bob'), KEY])} cat {keys}; stat -c '%U %a' {keys}")
    assert output.splitlines()[1:] == [host_key_of("bob"), KEY, "keelwright 600"]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"may_format": False}, "it has been used"),
        ({"first": f"mkfs.ext4 -q {DEVICE}"}, "something other than"),
        ({"first": f"mkswap {DEVICE}"}, "something other than"),
        ({"first": "ln -sf /bin/false /usr/sbin/blkid"}, "blkid cannot tell"),
        ({"first": "ln -sf /bin/false /usr/bin/dd"}, "could not read"),
    ],
)
def test_a_disk_that_is_not_known_to_be_blank_is_left_as_it_is(boot, options, told):
    look = f"cksum {DEVICE}"
    report, output = boot(**options | {"first": f"{options.get('first', 'true')} >/dev/null; {look}", "then": look})
    assert told in (report.refusal or report.failure)
    assert output.splitlines()[0] == output.splitlines()[-1]
