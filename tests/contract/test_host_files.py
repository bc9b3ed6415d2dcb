"""The scripts that write files, run by a real sh behind a real sshd."""

import asyncio
import stat
from contextlib import nullcontext

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keelwright.errors import KeelwrightError
from keelwright.execute.host.units import rewrite_script
from keelwright.execute.scripts import FUNCTIONS
from keelwright.execute.takeover import TAKEOVER_FUNCTIONS
from keelwright.model import paths
from keelwright.model.services import File, Service
from keelwright.model.shell import put_script
from keelwright.model.steps import Rewrite
from tests.contract.awkward import awkward_text, seeded
from tests.unit.test_originals import cut_off

pytestmark = pytest.mark.timeout(90)

MODES = st.sampled_from([0o600, 0o644, 0o400, 0o755])


@pytest.fixture
def run(host):
    """Runs scripts over one connection."""
    with asyncio.Runner() as runner:
        login = host.login()
        shell = runner.run(login.__aenter__())
        yield lambda script: runner.run(shell.run(script, "write"))
        runner.run(login.__aexit__(None, None, None))


def found(host, path):
    return host.path(path).read_bytes().decode(), stat.S_IMODE(host.path(path).stat().st_mode)


def names_in(host, folder):
    return sorted(each.name for each in host.path(folder).iterdir())


def rewrite(*files, name="etcd", unchanged=(), delete=()):
    return Rewrite(Service(name, (*files, *unchanged)), files, delete)


@seeded(60)
@given(content=awkward_text, mode=MODES)
@example(content="", mode=0o600)
@example(content="-n", mode=0o600)
@example(content="ends in blank lines\n\n\n", mode=0o644)
def test_any_text_is_put_byte_for_byte(host, run, content, mode):
    assert run(put_script("/etc/put/file", content, mode)) == ""
    assert found(host, "/etc/put/file") == (content, mode)
    assert names_in(host, "/etc/put") == ["file"]


@seeded(40)
@given(contents=st.lists(st.tuples(awkward_text, MODES), min_size=1, max_size=4))
def test_any_texts_are_rewritten_byte_for_byte(host, run, contents):
    files = [File(f"/etc/a+b@c/-{number}.d/f", *each) for number, each in enumerate(contents)]
    assert run(rewrite_script([rewrite(*files)])) == ""
    assert [found(host, file.path) for file in files] == contents


def test_a_file_larger_than_any_argument_is_put_privately_in_folders_that_others_may_enter(host):
    host.run(put_script("/etc/new/deep/file", "x" * 1_000_000))
    assert found(host, "/etc/new/deep/file") == ("x" * 1_000_000, 0o600)
    assert {stat.S_IMODE(host.path(each).stat().st_mode) for each in ("/etc/new", "/etc/new/deep")} == {0o755}


def test_a_reader_of_the_old_file_never_sees_the_new_one(host):
    host.put("/etc/file", "old")
    with host.path("/etc/file").open() as reader:
        host.run(put_script("/etc/file", "new"))
        assert (reader.read(), found(host, "/etc/file")) == ("old", ("new", 0o600))


@pytest.mark.parametrize("link", ["file", ".file.new~"])
def test_a_link_in_the_way_is_replaced_and_not_written_through(host, link):
    host.put("/etc/d/other", "untouched")
    host.path(f"/etc/d/{link}").symlink_to("other")
    host.run(put_script("/etc/d/file", "new"))
    assert (found(host, "/etc/d/file"), found(host, "/etc/d/other")) == (("new", 0o600), ("untouched", 0o644))
    assert names_in(host, "/etc/d") == ["file", "other"]


def test_a_killed_runs_draft_does_not_lend_its_mode_to_a_secret(host):
    host.put("/etc/.key.new~", "half of something longer", 0o666)
    host.run(put_script("/etc/key", "secret"))
    assert found(host, "/etc/key") == ("secret", 0o600)


def test_components_that_share_a_file_can_be_rewritten_at_the_same_moment(host):
    shared = File("/etc/d/ca.crt", "x" * 100_000, 0o644)

    async def rewrite_all():
        async with host.login() as shell:
            scripts = [rewrite_script([rewrite(shared, name=name)]) * 10 for name in ("kubelet", "kube-proxy", "etcd")]
            await asyncio.gather(*(shell.run(script, "write") for script in scripts))

    asyncio.run(rewrite_all())
    assert (found(host, shared.path), names_in(host, "/etc/d")) == ((shared.content, 0o644), ["ca.crt"])


def test_a_full_disk_leaves_every_old_file_whole(host, run):
    run("mkdir /run/small; mount -n -t tmpfs -o size=16k tmpfs /run/small")
    run(rewrite_script([rewrite(File("/etc/first", "old"), File("/run/small/second", "old"))]))
    with pytest.raises(KeelwrightError, match="could not write"):
        run(rewrite_script([rewrite(File("/etc/first", "new"), File("/run/small/second", "x" * 100_000))]))
    assert found(host, "/etc/first") == found(host, "/run/small/second") == ("old", 0o600)


def test_a_rewrite_deletes_what_left_and_lists_all_that_stays(host):
    for name in ("gone", "same", "theirs"):
        host.put(f"/etc/d/{name}", name)
    shared, same = File("/etc/d/shared", "both"), File("/etc/d/same", "not written")
    etcd = rewrite(shared, unchanged=[same], delete=("/etc/d/gone", "/etc/d/never-there"))
    host.run(rewrite_script([etcd, rewrite(shared, name="kubelet")]))
    contents = {name: found(host, f"/etc/d/{name}")[0] for name in names_in(host, "/etc/d")}
    assert contents == {"same": "same", "shared": "both", "theirs": "theirs"}
    assert host.path(paths.manifest("etcd")).read_text() == "/etc/d/same\n/etc/d/shared\n"
    assert host.path(paths.manifest("kubelet")).read_text() == "/etc/d/shared\n"


def test_a_link_to_a_folder_is_switched_and_nothing_lands_inside(host, run):
    host.path("/opt/1").mkdir()
    for version in ("1", "not yet there"):
        run(rewrite_script([rewrite(File("/opt/current", version, is_link=True))]))
        assert str(host.path("/opt/current").readlink()) == version
    assert names_in(host, "/opt/1") == []


@pytest.mark.parametrize(("path", "output"), [(f"{paths.UNITS}/etcd.service", "daemon-reload\n"), ("/etc/other", "")])
def test_systemd_is_told_only_of_changed_units(host, path, output):
    host.put("/usr/local/bin/systemctl", f'#!/bin/sh\n[ -e {path} ] && echo "$@"\n', 0o755)
    assert host.run(rewrite_script([rewrite(File(path, "text"))])) == output


def test_a_copy_keeps_modes_and_links_and_leaves_what_they_name_alone(host):
    host.put("/etc/named", "", 0o644)
    host.put("/etc/a/key", "", 0o640)
    host.path("/etc/a/link").symlink_to("/etc/named")
    host.path("/etc/a").chmod(0o755)
    host.run(f"{TAKEOVER_FUNCTIONS}copy_into /etc/b /etc/a .; copy_into /etc/c /etc a")
    modes = host.run("cd /etc; stat -c %a named b b/key c/a c/a/key; readlink b/link")
    assert modes.split() == ["644", "755", "640", "755", "640", "/etc/named"]


@pytest.mark.parametrize("fails_at", ["nothing", "daemon-reload", "restart"])
def test_a_kubelet_that_is_given_back_leaves_only_the_hosts_own_kubeconfigs(host, fails_at):
    own, added, untouched = (f"/etc/kubernetes/{name}.conf" for name in ("admin", "super-admin", "other"))
    host.put(own, "theirs")
    host.put(untouched, "theirs")
    host.run(rewrite_script([rewrite(File(own, "ours"), File(added, "ours"), name="kubelet")], {own, added}))
    give_back = f"{TAKEOVER_FUNCTIONS}mkdir -p {paths.UNITS}; unpark_kubelet {own} {added} {untouched}"
    host.put("/usr/local/bin/systemctl", f'#!/bin/sh\n[ "$1" != {fails_at} ]\n', 0o755)
    with pytest.raises(KeelwrightError) if fails_at != "nothing" else nullcontext():
        host.run(give_back)
    host.put("/usr/local/bin/systemctl", "#!/bin/sh\n", 0o755)
    host.run(give_back)
    assert names_in(host, "/etc/kubernetes") == ["admin.conf", "other.conf"]
    assert found(host, own)[0] == found(host, untouched)[0] == "theirs"


def test_a_kubelet_that_is_given_back_leaves_no_kubeconfig_that_a_power_cut_kept_from_being_listed(host):
    added = "/etc/kubernetes/super-admin.conf"
    host.run(cut_off(rewrite_script([rewrite(File(added, "ours"), name="kubelet")], {added}), added))
    assert names_in(host, "/etc/kubernetes") == ["super-admin.conf"]
    host.put("/usr/local/bin/systemctl", "#!/bin/sh\n", 0o755)
    host.run(f"{TAKEOVER_FUNCTIONS}mkdir -p {paths.UNITS}; unpark_kubelet {added}")
    assert names_in(host, "/etc/kubernetes") == []


def test_a_mounted_data_folder_stays_whole_if_no_place_can_be_made_for_it(run):
    data = paths.ETCD_DATA
    run(f"mkdir -p {data}; mount -t tmpfs tmpfs {data}; mkdir {data}/member; touch {paths.SET_ASIDE}")
    with pytest.raises(KeelwrightError, match="no folder to move"):
        run(f'{FUNCTIONS}move_away {data} "$(new_place_aside)"')
    assert run(f"ls {data}; umount {data}").split() == ["member"]


def test_a_data_folder_that_is_a_mount_point_is_emptied_and_stays(run):
    data, aside = paths.ETCD_DATA, f"{paths.SET_ASIDE}/then"
    run(f"mkdir -p {data}; mount -t tmpfs tmpfs {data}; mkdir {data}/member {data}/lost+found; echo 1 >{data}/member/a")
    run(f"{FUNCTIONS}move_away {data} {aside}")
    output = run(f"mountpoint -q {data}; ls {data}; cat {aside}/etcd/member/a; umount {data}")
    assert output.split() == ["lost+found", "1"]
