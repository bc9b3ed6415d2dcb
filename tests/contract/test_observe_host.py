"""Looking at a host: the parser on made-up output, and then the script on what our own scripts wrote."""

import asyncio
import base64
import os
import shutil
import socket
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from keelwright import hostscripts
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.execute.host.state import prune_state_disk
from keelwright.execute.host.units import rewrite_script
from keelwright.fleet import Fleet
from keelwright.hoststate import records
from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.os_packages import TRIED
from keelwright.model.services import File, Service
from keelwright.model.shell import put_script
from keelwright.model.spec.cluster import Host
from keelwright.model.state import kubeadm
from keelwright.model.state.member_names import SLOTS
from keelwright.model.state.snapshot import Facts, HostState, Unit
from keelwright.model.steps import Rewrite
from keelwright.model.steps.etcd import PruneStateDisk
from keelwright.observe import observe
from keelwright.observe.host import KERNEL_SCRIPT, observe_host, parse
from keelwright.observe.inspection import inspect
from keelwright.plan.phases.state_disks import expired
from keelwright.plan.recording import identity_of
from keelwright.render.component import Component, HttpProbe
from keelwright.render.handover import RECYCLED
from keelwright.render.systemd import unit_files
from tests.contract.bare_processes import HOST
from tests.contract.ports import free_port
from tests.unit.samples import founded

BLANK = """\
clock 1000
system node-7 aarch64
address 1: lo    inet 127.0.0.1/8 scope host lo\\       valid_lft forever preferred_lft forever
address 2: eth0    inet 198.51.100.4/24 brd 198.51.100.255 scope global dynamic eth0\\       valid_lft 80sec
address 3: bond0.7    inet 192.0.2.11/26 brd 192.0.2.63 scope global bond0.7\\       valid_lft forever
address 3: bond0.7    inet 192.0.2.10/32 scope global bond0.7\\       valid_lft forever
address 4: tun0    inet 203.0.113.2 peer 203.0.113.1/32 scope global tun0\\       valid_lft forever
mtu /sys/class/net/bond0.7/mtu:9000
mtu /sys/class/net/eth0/mtu:1450
capabilities CapBnd:\t000001ffffffffff
free 1000 4096
free 2000 4096
processors 2
memory 4000000
cgroups 2
machine 4fe1
distribution debian12
installer dnf
glibc 2.36
image \n"""


def parsed(*more, output=BLANK, address="192.0.2.11", asked=1000.2, answered=1000.9):
    return parse(output + "".join(f"{line}\n" for line in more), "cp1", address, asked, answered)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_a_blank_host_has_facts_and_nothing_else():
    state = parsed()
    facts = Facts(
        hostname="node-7",
        machine_id="4fe1",
        distribution="debian12",
        package_manager="dnf",
        libc=(2, 36),
        architecture="arm64",
        interface="bond0.7",
        prefix_length=26,
        mtu=9000,
        addresses=frozenset({"198.51.100.4", "192.0.2.11", "192.0.2.10", "203.0.113.2"}),
        free_state_bytes=4_096_000,
        free_binary_bytes=8_192_000,
        processors=2,
        memory_bytes=4_096_000_000,
    )
    assert state == HostState(facts, units=state.units)
    assert all(unit == Unit() for unit in state.units.values())


@pytest.mark.parametrize(
    ("address", "link"),
    [("198.51.100.4", ("eth0", 24, 1450)), ("203.0.113.2", ("tun0", 32, 1500)), ("192.0.2.1", (None, 32, 1500))],
)
def test_the_interface_is_the_one_that_holds_the_hosts_address(address, link):
    facts = parsed(address=address).facts
    assert (facts.interface, facts.prefix_length, facts.mtu) == link


def test_a_host_without_ip_is_read_through_proc():
    output = "".join(line for line in BLANK.splitlines(keepends=True) if not line.startswith("address"))
    facts = parsed(
        "route eth0\t00000000\t016433C6\t0003\t0\t0\t0\t00000000\t0\t0\t0",
        "route bond0.7\t000200C0\t00000000\t0001\t0\t0\t0\tC0FFFFFF\t0\t0\t0",
        *("local 127.0.0.1", "local 192.0.2.11", "inet6 20010db8000000000000000000000011 03 40 00 80  bond0.7"),
        output=output,
    ).facts
    assert (facts.interface, facts.prefix_length, facts.addresses) == ("bond0.7", 26, {"192.0.2.11", "2001:db8::11"})


@pytest.mark.parametrize(("asked", "answered", "offset"), [(980, 1020, 0), (1060, 1070, -60), (930, 940, 60)])
def test_a_slow_answer_is_not_taken_for_a_wrong_clock(asked, answered, offset):
    assert parsed(asked=asked, answered=answered).facts.clock_offset == offset


@pytest.mark.parametrize(
    ("line", "fact", "value"),
    [
        ("conntrack read-only", "may_size_conntrack", False),
        ("resolver stub", "resolv_conf", "/run/systemd/resolve/resolv.conf"),
        ("missing haproxy", "missing_binaries", {"haproxy"}),
        ("remains /var/lib/etcd/member", "remains", ("/var/lib/etcd/member",)),
    ],
)
def test_a_peculiarity_becomes_a_fact(line, fact, value):
    assert getattr(parsed(line).facts, fact) == value


def test_a_host_without_cap_sys_resource_may_not_lower_oom_scores():
    assert not parsed(output=BLANK.replace("1ffffffffff", "1fffeffffff")).facts.may_lower_oom_score


def test_each_line_goes_to_its_own_component():
    state = parsed(
        *("running etcd-balancer", "ready etcd-balancer", "enabled etcd", "image a.test/pause:3"),
        f"manifest {paths.manifest('etcd')}:/etc/a",
        f"loaded {paths.loaded_files('etcd')}:abc123  /etc/a",
        f"loaded {paths.loaded_files('etcd')}:mode /etc/a 644",
        f"loaded {paths.loaded_files('etcd')}:link /etc/b /a target:with a colon",
        f"artifact {paths.unpacked(Artifact('etcd', '3.5.16'))}",
    )
    loaded = {"/etc/a": "644:abc123", "/etc/b": "link:/a target:with a colon"}
    assert state.unit("etcd") == Unit(starts_at_boot=True, manifest=frozenset({"/etc/a"}), loaded=loaded)
    assert state.unit("etcd-balancer") == Unit(running=True, ready=True)
    assert (state.artifacts, state.images) == ({Artifact("etcd", "3.5.16")}, {"a.test/pause:3"})


@pytest.mark.parametrize("content", ["", encoded("half a rec"), "//79"], ids=["empty", "cut short", "not text"])
def test_a_damaged_record_is_not_an_absent_one(content):
    state = parsed(f"record {content}")
    assert (state.record, state.record_damaged) == (None, True)


def test_a_newer_record_is_refused():
    with pytest.raises(RefusedError, match="newer Keelwright"):
        parsed("record " + encoded('{"format": 99, "sha256": ""}\n'))


@pytest.mark.parametrize("content", ["", "{}", "nonsense"])
def test_a_host_with_a_damaged_identity_is_not_taken_for_blank(content):
    with pytest.raises(KeelwrightError, match=r"^cp1: .*identity\.json is damaged"):
        parsed(f"identity {encoded(content)}")


# Stands in for systemd, which does not run behind the test's sshd.
SYSTEMCTL = """#!/bin/sh
shift
for unit; do if [ -e /run/active/$unit ]; then echo active; else echo inactive; fi; done
exit 3
"""


@pytest.fixture
def booted(host):
    host.path("/run/systemd/system").mkdir(parents=True)
    host.put("/usr/local/bin/systemctl", SYSTEMCTL, 0o755)
    return host


def look(host):
    async def once():
        async with host.login() as shell:
            return await observe_host(shell, "127.0.0.1")

    return asyncio.run(once())


def test_a_version_is_that_of_the_process_whatever_its_unit_noted():
    state = parsed(
        "binary /opt/keelwright/kubelet/1.33.4/kubelet (deleted)",
        "loaded /run/keelwright/loaded/kubelet:link /opt/keelwright/kubelet/current 1.34.3",
        "containerd ctr github.com/containerd/containerd 1.7.24~ds1",
    )
    assert (state.version_of("kubelet"), state.facts.containerd) == ("1.33.4", "1.7.24")


def test_a_process_is_found_behind_one_that_does_not_run(booted):
    binary = "/opt/keelwright/kubelet/1.33.4/kubelet"
    booted.path(binary).parent.mkdir(parents=True)
    shutil.copy("/bin/sleep", booted.path(binary))
    start = f"{binary} 600 </dev/null >/dev/null 2>&1 & until [ /proc/$!/exe -ef {binary} ]; do :; done; echo $!"
    showing = f"[ $1 != show ] || exec echo 0 {booted.run(start)}shift"
    booted.put("/usr/local/bin/systemctl", SYSTEMCTL.replace("shift", showing), 0o755)
    assert look(booted).binaries == {Artifact("kubelet", "1.33.4")}


def test_an_inspection_measures_the_disk_and_leaves_nothing(booted):
    async def once():
        async with booted.login() as shell:
            return await inspect(shell, holds_etcd=True)

    seen = asyncio.run(once())
    assert (seen.failure, seen.sync_seconds > 0, list(booted.path("/var/lib").iterdir())) == (None, True, [])
    assert booted.access.port in {listener.port for listener in seen.listeners}


def test_the_script_finds_a_blank_host_blank(booted):
    state = look(booted)
    assert state == HostState(state.facts, units=dict.fromkeys(state.units, Unit()))
    assert (state.facts.interface, state.facts.prefix_length, state.facts.clock_offset) == ("lo", 8, 0)


def test_the_script_finds_what_our_scripts_wrote(booted):
    sealed = founded()
    identity = identity_of(sealed.record, "cp1")
    etcd = (File(paths.probe("etcd"), "exit 0"), File("/etc/a", "é\n", 0o644), File("/etc/b", "gone", is_link=True))
    kubelet = (File(paths.probe("kubelet"), "exit 1"), File("/etc/deleted", ""))
    rewrites = [Rewrite(Service(name, files), files) for name, files in (("etcd", etcd), ("kubelet", kubelet))]
    booted.run(
        records.write_script(sealed) + put_script(paths.IDENTITY, identity.model_dump_json()) + rewrite_script(rewrites)
    )
    booted.path("/etc/deleted").unlink()
    for path in ("/run/active/etcd", "/run/active/kubelet", f"{paths.ETCD_DATA}/member/wal/0.wal"):
        booted.put(path, "")

    state = look(booted)
    assert (state.record, state.identity) == (sealed, identity)
    assert state.files == {file.path: file.fingerprint for file in (*etcd, kubelet[0])}
    assert state.unit("etcd") == Unit(running=True, ready=True, manifest=rewrites[0].service.manifest)
    assert state.unit("kubelet") == Unit(running=True, manifest=rewrites[1].service.manifest)
    assert (state.etcd_data, state.may_start_empty) == ({"etcd"}, set())


def test_one_curl_makes_the_requests_of_all_probes_and_one_that_fails_says_why(booted):
    class Health(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(500 if "ill" in self.path else 200)
            self.end_headers()

    booted.put("/usr/local/bin/curl", '#!/bin/sh\necho >>/run/curls; exec /usr/bin/curl "$@"\n', 0o755)
    with HTTPServer(("127.0.0.1", 0), Health) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, path in {"etcd": "health?a=1&b=2", "kube-proxy": "ill", "kubelet": "healthz"}.items():
            probe = HttpProbe(f"http://127.0.0.1:{server.server_port}/{path}")
            (file,) = unit_files(Component(name=name, description="", command=(), liveness=probe, readiness=probe))
            booted.put(file.path, file.content)
            booted.put(f"/run/active/{name}", "")
        state = look(booted)
        server.shutdown()
    assert {name for name, unit in state.units.items() if unit.ready} == {"etcd", "kubelet"}
    assert (state.unit("kube-proxy").probe_output != "", booted.path("/run/curls").read_text()) == (True, "\n\n")


def test_clients_are_counted_at_the_address_that_they_called(booted):
    booted.put(paths.manifest("api-balancer"), "")
    with socket.create_server(("127.0.0.1", 0)) as busy, socket.create_server(("127.0.0.1", 0)) as idle:
        with socket.create_connection(busy.getsockname()), socket.create_connection(busy.getsockname()):
            clients = look(booted).clients
        assert [clients.get(f"127.0.0.1:{each.getsockname()[1]}", 0) for each in (busy, idle)] == [2, 0]


def test_the_script_finds_each_kind_of_state_where_the_steps_put_it(booted):
    files = {
        SLOTS["etcd-aux1"].first_start: "",
        paths.ETCD_STORE: "token\n",
        paths.FENCE: "",
        paths.seed("token", "etcd") + ".revision": "7",
        paths.loaded_files("etcd"): "link /etc/a b\n",
        f"{paths.SET_ASIDE}/a/identity.json": '{"format": 2, "clusterName": "old"}',
        f"{paths.SET_ASIDE}/b/identity.json": "damaged",
        f"{kubeadm.PARKED}/etcd.yaml": "",
        kubeadm.manifest_path("kube-scheduler"): "",
        f"{RECYCLED}/cp2": "",
        f"{TRIED}/apparmor": "",
    }
    for path, content in files.items():
        booted.put(path, content)
    booted.run(f"mkdir -p $(dirname {paths.boot_link('etcd')}); ln -s unit {paths.boot_link('etcd')}")
    state = look(booted)
    assert (state.may_start_empty, state.etcd_store, state.is_api_blocked) == ({"etcd-aux1"}, "token", True)
    assert (state.seeds, state.set_aside_clusters) == ({paths.seed("token", "etcd"): 7}, {"old"})
    assert (state.parked, state.of_kubeadm, state.handover) == ({"etcd"}, {"kube-scheduler"}, {"cp2"})
    assert state.unit("etcd") == Unit(starts_at_boot=True, loaded={"/etc/a": "link:b"})
    assert state.facts.tried_packages == {"apparmor"}


def test_old_copies_are_found_and_deleted_and_what_a_cleared_host_held_stays(booted):
    old, new, cleared = (f"{paths.SET_ASIDE}/{year}0101T000000Z-a1B" for year in (2021, 2022, 2020))
    for path in (*(f"{each}/etcd/member/db" for each in (old, new, cleared)), f"{cleared}/identity.json"):
        booted.put(path, "")
    before = look(booted)
    step = PruneStateDisk(host="cp1", reason="", delete=expired(before.copies, datetime.now(UTC)), reserve=True)
    context = SimpleNamespace(change=lambda _, script, __: asyncio.to_thread(booted.run, script))
    asyncio.run(prune_state_disk(context, step))
    assert [booted.path(each).exists() for each in (old, new, cleared)] == [False, True, True]
    assert (before.has_reserve, look(booted).has_reserve) == (False, True)


def observed(host):
    async def once():
        async with host.login() as shell:
            fleet = Fleet(None)
            fleet.hosts["cp1"], fleet.shells["cp1"] = Host.model_validate(HOST), shell
            return (await observe(fleet)).hosts["cp1"]

    return asyncio.run(once())


def runs_with_answers(host, component, answers):
    """Its probe exits with each of `answers` in turn, and then stays with the last."""
    cases = "".join(f"{turn}) exit {answer};; " for turn, answer in enumerate(answers, 1))
    tries = f"/run/tries-{component}"
    host.put(paths.probe(component), f"echo >>{tries}; case $(wc -l <{tries}) in {cases}*) exit {answers[-1]};; esac")
    host.put(f"/run/active/{component}", "")
    return lambda: len(host.path(tries).read_text())


@pytest.mark.parametrize(
    ("answers", "tries", "is_ready"),
    [
        ((0, 1), 1, True),
        ((1, 0), 2, True),
        ((1, 1, 0), 2, False),
        ((124, 124, 0), 3, True),
        ((28, 28, 0), 3, True),
        ((124, 124, 124, 0), 3, False),
    ],
)
def test_what_was_not_ready_is_asked_after_the_look_and_once_more_if_that_runs_out_of_time(
    booted, answers, tries, is_ready
):
    asked = runs_with_answers(booted, "pod-network", answers)
    assert observed(booted).unit("pod-network").ready == is_ready
    assert asked() == tries


@pytest.mark.parametrize(
    ("server", "balancer", "is_ready"),
    [((0,), (22, 22, 0), True), ((28, 0), (22, 22, 0), True), ((0,), (22,), False), ((22,), (22, 22, 0), False)],
)
def test_a_balancer_gets_time_to_take_back_an_api_server_if_one_is_ready(booted, server, balancer, is_ready):
    runs_with_answers(booted, "kube-apiserver", server)
    runs_with_answers(booted, "api-balancer", balancer)
    assert observed(booted).unit("api-balancer").ready == is_ready


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo checking; echo 'ip_forward is 0' >&2; echo; exit 1", "ip_forward is 0"),
        (r"printf 'a\033[2J\tb\a\377\r\n'; exit 1", "a b\ufffd"),
        ("echo 'ready kubelet'; exit 1", "ready kubelet"),
        ("printf '%09000d' 0; exit 1", "0" * 197 + "..."),
        ("exit 1", ""),
        ("echo ok", ""),
    ],
)
def test_a_failed_probe_is_quoted_by_its_last_line(booted, script, expected):
    booted.put(paths.probe("pod-network"), script)
    booted.put("/run/active/pod-network", "")
    state = observed(booted)
    assert (state.unit("pod-network").probe_output, state.unit("kubelet").ready) == (expected, False)


def test_a_host_whose_state_disk_is_not_mounted_is_not_taken_for_blank(booted):
    booted.put("/etc/fstab", f"/dev/absent {paths.STATE} ext4 nofail 0 0\n")
    with pytest.raises(KeelwrightError, match="is not mounted"):
        look(booted)


def test_a_host_without_systemd_is_told_so(host):
    with pytest.raises(KeelwrightError, match=r"^cp1: could not gather its facts: it does not run systemd"):
        look(host)


def kernel_facts(host, files):
    """With these in place of the kernel's own files."""
    script = KERNEL_SCRIPT
    for path, content in files.items():
        host.put(f"/run/kernel{path}".replace("RELEASE", os.uname().release), content)
    for folder in ("/proc/", "/lib/modules/", "/etc/selinux/"):
        script = script.replace(folder, f"/run/kernel{folder}")
    return parsed(*host.run(script).splitlines()).facts


def test_selinux_is_judged_by_what_the_next_boot_brings(host):
    for config, command_line, enforces in [
        ("# SELINUX=permissive\nSELINUX=Enforcing\nSELINUXTYPE=targeted\n", "ro quiet", True),
        ("SELINUX=permissive\n", "ro", False),
        ("SELINUX=enforcing\n", "ro enforcing=0", False),
        ("SELINUX=enforcing\n", "selinux=0 enforcing=1", False),
        ("SELINUX=permissive\n", "enforcing=0 enforcing=1", True),
        ("SELINUX=disabled\n", "enforcing=1", False),
    ]:
        files = {"/etc/selinux/config": config, "/proc/cmdline": command_line, "/proc/filesystems": "nodev\tselinuxfs"}
        assert kernel_facts(host, files).selinux_enforces_at_boot == enforces, (config, command_line)
    without = {"/etc/selinux/config": "SELINUX=enforcing", "/proc/filesystems": "nodev\tproc"}
    assert not kernel_facts(host, without).selinux_enforces_at_boot


def test_modules_are_missing_only_where_the_kernels_lists_say_so(host):
    assert kernel_facts(host, {}).missing_modules == set()
    lists = {
        "/lib/modules/RELEASE/modules.dep": "kernel/net/xt_comment.ko.xz:\nkernel/a.ko.xz: kernel/b.ko.xz\n",
        "/lib/modules/RELEASE/modules.builtin": "kernel/net/bridge/br_netfilter.ko\n",
    }
    assert kernel_facts(host, lists).missing_modules == {"ip_tables", "nft_compat", "xt_conntrack"}


def test_ports_are_opened_for_a_preflight_and_closed_with_its_session(host):
    ports = free_port(), free_port()
    script = hostscripts.call("observe/listen.sh", ADDRESS="127.0.0.1", PORTS=" ".join(map(str, ports)))

    async def scenario():
        async with host.login() as shell:
            async with shell.converse(script, "open its ports") as dialogue:
                assert await dialogue.read_line() == "listening"
                assert [await shell.dial("127.0.0.1", port, 30) for port in ports] == ["accepted"] * 2
                await dialogue.finish()
            assert [await shell.dial("127.0.0.1", port, 30) for port in ports] == ["refused"] * 2

    asyncio.run(scenario())
