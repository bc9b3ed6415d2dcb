"""What is behind a stand-in's instances. This one has nothing: it plays the part of a machine's first boot."""

import base64
import hashlib
import re


def host_key_of(instance):
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + hashlib.sha256(instance.encode()).digest()
    return f"ssh-ed25519 {base64.b64encode(blob).decode()}"


class NoMachines:
    def __init__(self):
        self.scripts, self.consoles, self.formatted = {}, {}, []
        # What new machines say instead of their key, and the addresses that fail the balancer's checks.
        self.last_words, self.unhealthy = None, set()

    def launch(self, instance, name, address, script):
        self.scripts[instance], self.consoles[instance] = script, "[    0.1] Linux\r\n"

    def attach(self, instance, disk, device):
        script = self.scripts[instance]
        if re.search(r" device=(\S+)", script)[1] != device:
            return
        output = self.last_words or f"ready: {host_key_of(instance)}"
        if disk not in self.formatted and not self.last_words:
            if " may_format=yes" in script:
                self.formatted.append(disk)
            else:
                output = "refused: it has been used, and no file system is found on it"
        self.consoles[instance] += f"startup-script: keelwright-boot: {output}.\r\n"

    def console(self, instance):
        return self.consoles.get(instance, "")

    def terminate(self, instance):
        self.consoles.pop(instance, None)

    def delete_disk(self, disk):
        if disk in self.formatted:
            self.formatted.remove(disk)

    def is_healthy(self, address, port):
        return address not in self.unhealthy

    def wire(self, routes, listeners):
        """`routes` is from a range to an address, and `listeners` from an address and port to those behind them."""
        self.routes, self.listeners = routes, listeners
