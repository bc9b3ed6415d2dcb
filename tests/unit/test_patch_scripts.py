"""The shell of `patch`, with stand-ins for the package managers. tests/lab runs it with the real apt."""

import os
import subprocess
import time

import pytest

from keelwright import hostscripts
from keelwright.model.reports.patches import PackageChange, PatchedHost
from keelwright.model.state.host_operations import PatchRun
from keelwright.render import patching

DEBIAN, RHEL = "6.12.48+deb13-cloud-amd64", "5.14.0-503.el9.x86_64"


class Host:
    """A folder as its root, and a PATH on which no package manager is the workstation's."""

    def __init__(self, root):
        self.root = root
        for folder in ("bin", "boot", "proc", "run", "results", "scratch"):
            (root / folder).mkdir()
        self.booted(time.time() + 60)
        for name in ("apt-get", "dnf", "dpkg", "sync", "sleep"):
            self.has(name, "true")
        self.has("uname", f"echo {DEBIAN}")
        self.has("dpkg-query", f"cat {root}/packages")
        (root / "packages").write_text("installed curl 1\nconfig-files gone 1\ninstalled old 1\n")

    def booted(self, moment):
        (self.root / "proc/stat").write_text(f"btime {int(moment)}\n")

    def has(self, program, script):
        (self.root / "bin" / program).write_text(f'#!/bin/sh\necho "{program} $*" >>{self.root}/calls\n{script}\n')
        (self.root / "bin" / program).chmod(0o755)

    def sh(self, script):
        environment = {"PATH": f"{self.root}/bin:{os.environ['PATH']}"}
        return subprocess.run(["sh"], input=script, env=environment, text=True, capture_output=True, check=True).stdout

    def reboot_reason(self):
        return self.sh(hostscripts.call("patch/reboot-reason.sh", ROOT=self.root) + "reboot_reason").strip()

    def patch(self, manager="apt"):
        places = {"RESULTS": self.root / "results", "SCRATCH": self.root / "scratch", "ROOT": self.root}
        names = ("patch/write-state.sh", "patch/reboot-reason.sh", "patch/run.sh")
        self.sh("{\n" + hostscripts.call(*names, MANAGER=manager, TOKEN="a-b", LOCK_SECONDS=60, **places) + "}")
        self.has("systemctl", "echo inactive")
        report = self.sh(patching.REPORT_SCRIPT.replace(patching.RESULTS, str(places["RESULTS"])))
        return PatchRun.parse(self.read("results/state")).status, PatchedHost.parse("w1", report)

    def read(self, path):
        return (self.root / path).read_text()


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize(
    ("running", "others", "newer"),
    [
        (DEBIAN, [], None),
        (DEBIAN, ["6.12.9+deb13-cloud-amd64"], None),
        (DEBIAN, ["6.12.101+deb13-cloud-amd64"], "6.12.101+deb13-cloud-amd64"),
        (DEBIAN, ["6.12.48+deb13+1-cloud-amd64"], "6.12.48+deb13+1-cloud-amd64"),
        (DEBIAN, ["6.12.57+deb13-rt-amd64"], None),
        ("6.8.0-99-generic", ["6.8.0-100-generic"], "6.8.0-100-generic"),
        (RHEL, ["0-rescue-4f2a"], None),
        (RHEL, ["5.14.0-503.14.1.el9_5.x86_64"], "5.14.0-503.14.1.el9_5.x86_64"),
        ("5.14.0-503.14.1.el9_5.x86_64", [RHEL], None),
    ],
)
def test_a_newer_kernel_of_the_same_flavour_needs_a_reboot(host, running, others, newer):
    host.has("uname", f"echo {running}")
    for release in (running, *others):
        (host.root / f"boot/vmlinuz-{release}").touch()
    assert host.reboot_reason() == (f"it runs the kernel {running}, and {newer} is installed" if newer else "")


def test_a_kernel_that_was_replaced_under_its_name_needs_a_reboot(host):
    (host.root / f"boot/vmlinuz-{DEBIAN}").touch()
    host.booted(time.time() - 60)
    assert "has been replaced" in host.reboot_reason()


def test_a_host_without_a_kernel_of_its_own_needs_one_only_if_its_system_says_so(host):
    host.has("dnf", "echo 'No such command: needs-restarting.'; exit 1")
    assert host.reboot_reason() == ""
    host.has("dnf", "echo 'Reboot is required to fully utilize these updates.'; exit 1")
    assert "needs-restarting" in host.reboot_reason()
    (host.root / "run/reboot-required").touch()
    assert "reboot-required" in host.reboot_reason()


def test_the_report_names_what_was_upgraded_added_removed_and_kept_back(host):
    upgrade = f"printf 'installed curl 2\\ninstalled new 1\\n' >{host.root}/packages"
    upgrade += (
        "; printf 'The following packages have been kept back:\\n  a b\\n  c\\nThe following will be:\\n  curl\\n'"
    )
    host.has("apt-get", f"case $* in *upgrade) {upgrade} ;; esac")
    status, report = host.patch()
    changes = (PackageChange("curl", "1", "2"), PackageChange("new", None, "1"), PackageChange("old", "1", None))
    assert (status, report) == ("done", PatchedHost("w1", changes, rebooted=False, warnings=("apt kept back a b c",)))


def test_it_waits_for_the_lock_of_apts_lists(host):
    refusal = "echo 'E: Could not get lock /var/lib/apt/lists/lock.'; exit 100"
    host.has("apt-get", f'[ "$(grep -c update {host.root}/calls)" -gt 2 ] || {{ {refusal}; }}')
    assert host.patch()[0] == "done"
    assert host.read("results/log").count("Waiting for the package lock") == 2


@pytest.mark.parametrize(
    ("reached", "expected"), [("Hit:1 http://a.example", "done"), ("Ign:1 http://a.example", "failed")]
)
def test_a_source_that_is_down_is_a_warning_unless_all_are(host, reached, expected):
    host.has(
        "apt-get", f"case $* in *update) echo {reached}; echo 'W: Failed to fetch http://b.example  No route' ;; esac"
    )
    status, report = host.patch()
    assert (status, "upgrade" in host.read("calls")) == (expected, expected == "done")
    assert any("http://b.example" in each for each in report.warnings) == (expected == "done")


def test_a_failure_of_dnf_is_logged(host):
    host.has("dnf", "echo 'Error: no room'; exit 1")
    assert (host.patch("dnf")[0], host.read("results/log")) == ("failed", "Error: no room\nIt exited with 1.\n")


def test_a_command_and_the_proxy_reach_the_unit_as_written_and_a_finished_patch_is_not_started_again(host):
    host.has("systemctl", "echo inactive")
    host.has("systemd-run", 'for last; do :; done; sh "$last"')
    command, proxy = "printf '%s\\n' \"$http_proxy\" '$(a) %i \\n'\necho \"$HTTP_PROXY\"", "http://a:b'$c@proxy.example"
    script = patching.start_script("a-b", None, command, {"HTTP_PROXY": proxy, "NO_PROXY": "localhost"})
    script = script.replace(patching.RESULTS, f"{host.root}/results").replace(
        f"/run/{patching.UNIT}", f"{host.root}/scratch"
    )
    for _ in range(2):
        host.sh(f"set -eu; prepare_state_disk() {{ :; }}\n{script}")
    assert host.read("results/log") == f"{proxy}\n$(a) %i \\n\n{proxy}\n"
    assert (host.read("calls").count("systemd-run"), "proxy.example" in host.read("calls")) == (1, False)


@pytest.mark.parametrize(("unit", "status"), [("active", "running"), ("inactive", "failed")])
def test_a_patch_that_has_begun_runs_only_while_its_unit_does(host, unit, status):
    host.has("systemctl", f"echo {unit}")
    (host.root / "results/state").write_text("a-b begun boot \n")
    functions = patching.STATE_FUNCTIONS.replace(patching.RESULTS, f"{host.root}/results")
    assert PatchRun.parse(host.sh(f"{functions}patch_run")) == PatchRun(
        "a-b", status, "boot", was_cut_short=status == "failed"
    )
