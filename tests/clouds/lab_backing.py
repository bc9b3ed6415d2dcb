"""Lab machines behind a stand-in's instances. They boot, run the script, and are given the cloud's disks."""

import http.client
import os
import ssl
import stat
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path

from keelwright.artifacts import default_cache_folder
from keelwright.model import paths
from keelwright.model.reports.events import ignore
from keelwright.providers.lab.disk import SIZE, StateDisk
from keelwright.providers.lab.image import ensure_image
from keelwright.providers.lab.programs import run, wait_until
from tests.clouds.forwarder import Forwarder

# The cloud's routes are in a table of their own, where the host's own programs do not see them.
_TABLE = 100


@dataclass
class _Instance:
    name: str
    address: str
    console: Path
    # What happens to it happens in order, and does not hold up the cloud's answer.
    queue: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    init: int | None = None
    script: subprocess.Popen | None = None
    disk: StateDisk | None = None
    device: str | None = None


class LabMachines:
    def __init__(self, lab, folder):
        self._lab, self._folder, self._image = lab, folder, ensure_image(default_cache_folder(), ignore)
        self._instances, self._forwarders, self.routes, self.listeners = {}, {}, {}, {}
        # Each set of targets that a balancer has had, and what went wrong in the background.
        self.history, self.faults = [], []

    def launch(self, instance, name, address, script):
        self._instances[instance] = made = _Instance(name, address, self._folder / f"console-{name}-{instance}")
        made.console.touch()
        self._later(made, self._boot, script)

    def attach(self, instance, disk, device):
        self._later(self._instances[instance], self._plug_in, StateDisk(self._disk_file(disk)), device)

    def console(self, instance):
        return self._instances[instance].console.read_text(errors="replace") if instance in self._instances else ""

    def terminate(self, instance):
        gone = self._instances.pop(instance)
        gone.queue.shutdown()
        machine = self._lab.machine(gone.name)
        try:
            # The first syncs the state disk, as the shutdown that a cloud asks for does.
            machine.delete(keep_disk=True)
            machine.delete(keep_disk=False)
        finally:
            if gone.script:
                gone.script.kill()
                gone.script.wait()
            if gone.device:
                run("losetup", "--detach", gone.device)
                wait_until(lambda: not gone.disk.devices(), f"{gone.name} to let go of the cloud's disk")

    def delete_disk(self, disk):
        self._disk_file(disk).unlink(missing_ok=True)

    def is_healthy(self, address, port):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(address, port, timeout=2, context=context)
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def wire(self, routes, listeners):
        if routes != self.routes:
            self.routes = routes
            for each in self._instances.values():
                self._later(each, self._route)
        if listeners == self.listeners:
            return
        self.listeners = listeners
        for endpoint in self._forwarders.keys() - listeners.keys():
            self._forwarders.pop(endpoint).close()
        for endpoint, targets in listeners.items():
            if endpoint not in self._forwarders:
                # It goes with the lab's link.
                run("ip", "address", "replace", f"{endpoint[0]}/32", "dev", self._lab.switch.uplink)
                self._forwarders[endpoint] = Forwarder(endpoint)
            self._forwarders[endpoint].targets = targets
            self.history.append({address for address, _ in targets})

    def close(self):
        self.wire(self.routes, {})
        for instance in list(self._instances):
            with suppress(Exception):
                self.terminate(instance)

    def account(self):
        """For a test that has failed."""
        consoles = (f"{each.name}:\n{each.read_text()[-1500:]}" for each in sorted(self._folder.glob("console-*")))
        return "\n".join((*self.faults, *consoles, f"routes: {self.routes}", f"balancers: {self.listeners}"))

    def _disk_file(self, disk):
        return self._folder.resolve() / f"disk-{disk}"

    def _later(self, instance, work, *arguments):
        def attempt():
            try:
                work(instance, *arguments)
            except Exception:
                self.faults.append(traceback.format_exc())
                # So that the run ends now, and not when its patience does.
                with instance.console.open("a") as console:
                    console.write("\nkeelwright-boot: failed: was let down by the lab.\n")

        instance.queue.submit(attempt)

    def _inside(self, instance):
        return ("nsenter", f"--target={instance.init}", "--mount", "--uts", "--ipc", "--net", "--pid", "--root", "--wd")

    def _boot(self, instance, script):
        self._lab.create(instance.name, IPv4Address(instance.address), self._image, None, 1)
        instance.init = self._lab.machine(instance.name).init_process()
        inside = self._inside(instance)
        # Until then only root may log in. Its status says whether any unit failed, which is of no concern.
        subprocess.run([*inside, "systemctl", "is-system-running", "--wait"], capture_output=True, timeout=120)
        # A cloud's machine has no state disk until one is attached.
        run(*inside, "umount", paths.STATE)
        run(*inside, "ip", "rule", "add", "preference", "100", "lookup", str(_TABLE))
        self._route(instance)
        Path(f"/proc/{instance.init}/root/run/first-boot").write_text(script)
        with instance.console.open("a") as console:
            command, streams = [*inside, "/bin/sh", "/run/first-boot"], {"stdout": console, "stderr": console}
            instance.script = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, env={"PATH": os.environ["PATH"]}, umask=0o022, **streams
            )

    def _plug_in(self, instance, disk, device):
        if not disk.path.exists():
            with disk.path.open("wb") as file:
                file.truncate(SIZE)
        instance.disk, instance.device = disk, run("losetup", "--find", "--show", disk.path).strip()
        node = Path(f"/proc/{instance.init}/root{device}")
        node.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(node, stat.S_IFBLK | 0o600, Path(instance.device).stat().st_rdev)

    def _route(self, instance):
        wanted = {pods: hop for pods, hop in self.routes.items() if hop != instance.address}
        ip = ("nsenter", f"--target={instance.init}", "--net", "ip", "route")
        present = {
            line.split()[0] for line in run(*ip, "show", "table", "all").splitlines() if f"table {_TABLE}" in line
        }
        for pods in present - wanted.keys():
            run(*ip, "delete", pods, "table", str(_TABLE))
        for pods, hop in wanted.items():
            run(*ip, "replace", pods, "via", hop, "table", str(_TABLE))
