"""A lab, driven as a user drives it: through the command line, kubectl and the cluster file."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ruamel.yaml import YAML

from keelwright.artifacts import default_cache_folder
from keelwright.model import dual_stack
from keelwright.providers.lab.lab import labs_folder
from tests.lab import steps_run
from tests.upstream import target
from tests.upstream.folder_mirror import serving_builds

BINARIES = {
    "cp": {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "keepalived"},
    "node": {"kubelet", "kube-proxy", "containerd", "haproxy"},
}
# Warnings of `status` that depend on how busy this machine is, and on what ran just before.
OF_A_BUSY_LAB = {"slow-disk", "crash-loop"}
ETCDCTL = (
    "cd /etc/kubernetes/pki/etcd && /opt/keelwright/etcd/current/etcdctl --cacert ca.crt "
    "--cert healthcheck-client.crt --key healthcheck-client.key --endpoints https://127.0.0.1:2379"
)


def eventually(condition, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.5)
    return result


class Lab:
    def __init__(self, name, folder, binary=(sys.executable, "-m", "keelwright")):
        self.name, self.folder, self.binary = name, Path(folder), tuple(map(str, binary))
        self.file, self.cache = self.folder / "cluster.yaml", default_cache_folder()
        # With `--upstream=FOLDER`, what serves the file's programs. `ssh_config` goes into each home folder.
        self.mirror, self.ssh_config = None, None
        self.last_witnessed = None
        # `kill_at`, `steps_run` and many tests read a line for each step. Empty: as a user has it.
        self.progress = "steps"

    def environment(self):
        """Each command gets an empty home folder, so that none can lean on what another left.

        The variable for progress also reaches a command that the witness runs, and leaves the text of plans as it is.
        """
        home = tempfile.mkdtemp(dir=self.folder, prefix="home-")
        if self.ssh_config:
            Path(home, ".ssh").mkdir(0o700)
            Path(home, ".ssh/config").write_text(self.ssh_config)
        own = {"HOME": home, "KEELWRIGHT_CACHE": str(self.cache), "KEELWRIGHT_PROGRESS": self.progress}
        return {**target.environment(), **own}

    def start(self, *words, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([*self.binary, *words], cwd=self.folder, env=self.environment(), text=True, **options)

    def run(self, *words, code=0):
        with self.start(*words) as process:
            try:
                out, err = process.communicate(timeout=1700)
            finally:
                process.kill()
        steps_run.note(err)
        assert "Traceback" not in err, err
        assert code is None or process.returncode == code, f"{words} exited {process.returncode}\n{out}\n{err[-6000:]}"
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "-o", "json", code=code).stdout)

    def kill_at(self, moment, *words, after_seconds=0):
        """SIGKILL the command at the first line of its progress that holds `moment`."""
        with self.start(*words) as process:
            lines = []
            for line in process.stderr:
                lines.append(line)
                if line.startswith("[") and moment in line:
                    time.sleep(after_seconds)
                    process.kill()
                    steps_run.note("".join(lines))
                    return
        raise AssertionError(f"{words} ended before {moment!r}:\n{''.join(lines[-30:])}")

    def ssh(self, host, script, code=0):
        return self.run("lab", "ssh", host, "--", script, code=code).stdout.strip()

    def up(self, *options):
        return self.json("lab", "up", "--name", self.name, *options)

    def down(self):
        self.run("lab", "down", "--name", self.name)

    def apply(self, *options, code=0):
        return self.json("apply", "--yes", *options, code=code)

    def status(self):
        return self.json("status", code=None)

    def await_health(self):
        eventually(lambda: self.status()["healthy"], "the cluster is healthy", 180)

    def kubectl(self, *words, stdin=None, check=True, kubeconfig=None):
        folder = labs_folder() / self.name
        command = [folder / "bin/kubectl", "--kubeconfig", kubeconfig or folder / "kubeconfig", "--request-timeout=10s"]
        done = subprocess.run([*command, *words], input=stdin, capture_output=True, text=True, env=self.environment())
        assert not check or done.returncode == 0, done.stderr
        return done

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json").stdout)

    def spec(self):
        return YAML(typ="safe").load(self.file)

    @contextmanager
    def editing(self):
        document = self.spec()
        yield document
        YAML(typ="safe").dump(document, self.file)
        if self.mirror and (digests := self.mirror.digests_for(self.file)):
            document["artifacts"]["digests"] = digests
            YAML(typ="safe").dump(document, self.file)

    @contextmanager
    def from_upstream(self):
        """Leads the file to the target of `--upstream`. A mirror then follows each edit, and names its digests."""
        with ExitStack() as stack:
            if target.folder():
                self.mirror = stack.enter_context(serving_builds(target.folder(), self.folder / "mirror"))
            with self.editing() as spec:
                if spec.get("provider", {}).get("type") == "lab":
                    spec.setdefault("artifacts", {})["source"] = "upstream"
                if self.mirror:
                    spec.setdefault("artifacts", {})["mirror"] = self.mirror.url
            yield

    def hosts(self, role=None):
        return [host["name"] for host in self.spec()["hosts"] if role is None or role in host["roles"]]

    def address(self, host_or_last_byte):
        hosts = {host["name"]: dual_stack.addresses(host["address"]).v4.compressed for host in self.spec()["hosts"]}
        return hosts.get(host_or_last_byte) or f"{next(iter(hosts.values())).rpartition('.')[0]}.{host_or_last_byte}"

    def process_ids(self, host):
        """Of each running component."""
        script = "for unit in $(ls -d /etc/keelwright/*/ | cut -d/ -f4); do "
        script += "echo $unit $(systemctl show --value -p MainPID $unit); done"
        return {unit: int(pid) for unit, pid in map(str.split, self.ssh(host, script).splitlines()) if pid != "0"}

    def add_host(self, name, last_byte, roles=("control-plane", "etcd")):
        with self.editing() as spec:
            spec["hosts"].append({"name": name, "address": self.address(last_byte), "roles": list(roles)})

    def drop_hosts(self, *names):
        """Returns the options that consent to it."""
        with self.editing() as spec:
            spec["hosts"] = [host for host in spec["hosts"] if host["name"] not in names]
        return [word for name in names for word in ("--allow-remove", name)]

    def set_roles(self, name, *roles):
        with self.editing() as spec:
            next(host for host in spec["hosts"] if host["name"] == name)["roles"] = list(roles)

    def members(self):
        return {member["name"]: member["id"] for member in self.json("etcd", "members")["members"]}

    def etcd_cluster_id(self):
        return self.json("etcd", "members")["clusterId"]

    def versions(self, component):
        """Of the running processes, by host."""
        return {
            host["name"]: host["versions"][component]
            for host in self.status()["hosts"]
            if component in host["versions"]
        }

    def mark(self, name):
        """A Secret that later steps look for. Returns its revision."""
        made = self.kubectl("create", "secret", "generic", name, "--from-literal=a=1", "-o", "json")
        return int(json.loads(made.stdout)["metadata"]["resourceVersion"])

    def marks(self):
        return {each["metadata"]["name"] for each in self.get("secrets")["items"] if each.get("data") == {"a": "MQ=="}}

    def renew_kubeconfig(self):
        (labs_folder() / self.name / "kubeconfig").write_text(self.run("kubeconfig").stdout)

    def move_etcd_to(self, *names):
        """In the file. Dedicated etcd hosts come and go with the role. Returns the options that consent."""
        consent = self.drop_hosts(*(set(self.hosts("etcd")) - set(self.hosts("control-plane")) - set(names)))
        for control_plane in self.hosts("control-plane"):
            self.set_roles(control_plane, "control-plane", *(["etcd"] if control_plane in names else []))
        for name in sorted(set(names) - set(self.hosts())):
            self.add_host(name, 140 + int(name.removeprefix("etcd")), ["etcd"])
        return consent

    def witnessed(self, title, *words, code=0, options=(), killed_at=(), troubles=0, may_fail=False, script=""):
        """Run a command under the witness, and require that no client noticed. Returns what the command said.

        Or else a shell `script`, in which "$@" is Keelwright.
        """
        killer = (sys.executable, Path(__file__).with_name("kill_and_resume.py"), *killed_at, "--") if killed_at else ()
        command = ("sh", "-exc", script, "sh", *self.binary) if script else (*killer, *self.binary, *words, "--yes")
        done = self.run("witness", "-o", "json", *options, "--", *command, code=None)
        assert done.stdout.startswith("{") and "error" not in json.loads(done.stdout), done.stderr
        seen = json.loads(done.stdout)
        figures = (
            "acknowledged",
            "calls",
            "failed",
            "idleCloseRaces",
            "deferred",
            "lost",
            "missedEvents",
            "longestGapSeconds",
        )
        figures += ("slowestSeconds", "slowestAt", "longestStallSeconds", "unjudged", "podTrafficSkipped")
        sys.stdout.write(f"\nwitnessed {title}: {seen['command']} { ({key: seen[key] for key in figures}) }\n")
        logging.getLogger(title).info("%s%s", done.stderr, seen["incidents"])
        assert seen["command"]["exitCode"] == code, done.stderr[-5000:]
        self.last_witnessed = seen
        harm = {key: seen[key] for key in ("lost", "staleReads", "missedEvents", "reorderedEvents")}
        # A watch that was told to wait, or that had no server, can come back to one whose history begins later.
        waits = sum((each["kind"], each["verb"]) == ("deferred", "watch") for each in seen["incidents"])
        harm["relists"] = 0 if may_fail and seen["outages"] else max(seen["relists"] - waits, 0)
        # The node that takes the `service` route down with it takes the client pod too.
        harm["troubles"] = sum(not troubles or each["route"] != "pod" for each in seen["troubles"]) - troubles
        if not may_fail:
            harm |= {"failed": seen["failed"] - seen["idleCloseRaces"], "outages": seen["outages"]}
        assert not (seen["podTrafficSkipped"] or "").startswith("Its pods did not start"), seen["podTrafficSkipped"]
        assert not any(harm.values()), (harm, [each for each in seen["incidents"] if each["kind"] != "deferred"][:9])
        return done.stderr

    def mentions_of(self, address):
        """Where the hosts' files, etcd's member list or the cluster's objects still name an address."""
        script = f"grep -rlwF {address} /etc/keelwright /etc/systemd/system /var/lib/keelwright/keepers.json; "
        script += f"grep -lwF {address} /var/lib/keelwright/*.env 2>/dev/null; ip route | grep -wF {address}; true"
        found = [f"{host}: {output}" for host in self.hosts() if (output := self.ssh(host, script))]
        listed = self.ssh(self.hosts("etcd")[0], f"{ETCDCTL} member list")
        listed += self.kubectl("get", "nodes,endpointslices,configmaps", "--all-namespaces", "-o", "yaml").stdout
        return found + [line for line in listed.splitlines() if re.search(rf"\b{re.escape(address)}\b", line)]

    def make_holder_lead_etcd(self):
        """Returns the host that then both holds the VIP and leads etcd."""
        status = self.status()
        (holder,) = status["endpoint"]["holders"]
        members = status["etcd"]["members"]
        leader = next(member["host"] for member in members if member["leader"])
        wanted = next(member["id"] for member in members if member["host"] == holder)
        self.ssh(leader, f"{ETCDCTL} move-leader {wanted}")
        return holder


@contextmanager
def running_lab(name, *options, binary=(sys.executable, "-m", "keelwright"), as_written=False):
    """With `--upstream`, the cluster comes from there, unless its file is to stay `as_written` by `lab up`."""
    folder = tempfile.mkdtemp(prefix=f"{name}-")
    lab = Lab(name, folder, binary)
    lab.down()
    try:
        with ExitStack() as stack:
            if target.is_chosen() and not as_written:
                lab.up(*options, "--hosts-only")
                stack.enter_context(lab.from_upstream())
            lab.up(*options)
            yield lab
    finally:
        lab.down()
        shutil.rmtree(folder)


def traces_of(name):
    """What a lab of this name has on the workstation."""
    marks = (f"{labs_folder()}/{name}/", f"keelwright-{name}.")
    found = [str(folder) for folder in labs_folder().glob(name)]
    found += [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if marks[1] in folder]
    candidates = [Path("/proc/self/mounts"), *Path("/sys/block").glob("loop*/loop/backing_file")]
    candidates += [process / file for process in Path("/proc").glob("[0-9]*") for file in ("cmdline", "cgroup")]
    for path in candidates:
        try:
            text = path.read_text(errors="replace")
        except OSError:
            continue
        # A process that has ended stays listed until its parent asks, in a cgroup marked as deleted.
        if any(mark in line and "(deleted)" not in line for mark in marks for line in text.splitlines()):
            found.append(str(path))
    return found


def links():
    return {link.name for link in Path("/sys/class/net").iterdir()}
