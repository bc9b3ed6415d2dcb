"""A lab's closed network: a bridge in a namespace that forwards nothing, and a cable to the workstation."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from keelwright import hostscripts
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.model.dual_stack import lab_ipv6_address
from keelwright.providers.lab.programs import run


def workstation_routes() -> dict[IPv4Network, str]:
    """The ranges that the workstation reaches by more than a default route, and through which link."""
    routes = json.loads(run("ip", "-4", "-json", "route", "show", "table", "all") or "[]")
    return {IPv4Network(route["dst"]): route.get("dev", "") for route in routes if route["dst"] != "default"}


def hardware_address(address: IPv4Address) -> str:
    """The same after every boot, as on a real machine, so that neighbours' ARP caches stay right."""
    return "02:6b:" + address.packed.hex(":")


def has_ipv6() -> bool:
    """Whether a new link in this network namespace can have such an address."""
    switch = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    return switch.exists() and switch.read_text().strip() == "0"


def port_of(address: IPv4Address) -> str:
    return f"port{address.packed[3]}"


@dataclass(frozen=True)
class Switch:
    namespace: Path
    subnet: IPv4Network

    @property
    def gateway(self) -> IPv4Address:
        return self.subnet[1]

    @property
    def uplink(self) -> str:
        return "kwlab" + self.subnet.network_address.packed[:3].hex()

    def is_up(self) -> bool:
        return self._exists() and workstation_routes().get(self.subnet) == self.uplink

    def start(self) -> None:
        if self.is_up():
            return
        self.remove()
        for route, link in workstation_routes().items():
            if route.overlaps(self.subnet):
                raise KeelwrightError(
                    f"The lab's network {self.subnet} overlaps this workstation's route {route} ({link}).",
                    "Take the other lab down, or give the hosts addresses in another /24.",
                )
        self.namespace.touch()
        run("unshare", f"--net={self.namespace}", "sh", "-e", stdin=hostscripts.call("provision/lab-switch.sh"))
        self._ip(
            f"link add switch address {hardware_address(self.gateway)} type bridge",
            f"address add {self.gateway}/24 dev switch",
            "link set switch up",
        )
        run(
            *("ip", "link", "add", self.uplink, "address", hardware_address(self.subnet[2])),
            *("type", "veth", "peer", "name", "workstation", "netns", self.namespace),
        )
        self._ip("link set workstation master switch up")
        # The route appears last, so `is_up` is true only of a finished switch.
        run("ip", "link", "set", self.uplink, "addrgenmode", "none", "up")
        if has_ipv6():
            run("ip", "address", "add", f"{lab_ipv6_address(self.subnet[2])}/64", "dev", self.uplink, "nodad")
        run("ip", "address", "add", f"{self.subnet[2]}/24", "dev", self.uplink)

    def remove(self) -> None:
        if self._exists():
            # Deleting the far end takes the workstation's link with it, and cannot hit another lab's.
            self._change("workstation", "delete {}")
            run("umount", self.namespace)

    def add_tap(self, address: IPv4Address) -> None:
        self._ip(f"tuntap add {port_of(address)} mode tap")

    def connect(self, address: IPv4Address) -> None:
        self._change(port_of(address), "set {} master switch up")

    def disconnect(self, address: IPv4Address) -> None:
        """The host keeps its carrier, so that it sees a partition and not a pulled cable."""
        self._change(port_of(address), "set {} nomaster up")

    def route_to(self, address: IPv4Address, link: IPv4Address | None) -> None:
        """How the switch itself reaches a host. A disconnected one can be reached only through its own port."""
        self._ip(f"route replace {address} dev {port_of(link) if link else 'switch'} src {self.gateway}")

    def set_loss(self, address: IPv4Address, percent: int) -> None:
        """In each direction. By nftables, since not every kernel has netem."""
        port = port_of(address)
        script = f"add table bridge {port}\ndelete table bridge {port}\n"
        if percent:
            script += f"add table bridge {port}\n"
            script += f"add chain bridge {port} loss {{ type filter hook forward priority 0; }}\n"
            for way in ("iifname", "oifname"):
                script += f'add rule bridge {port} loss {way} "{port}" numgen random mod 100 < {percent} drop\n'
        if self._exists():
            self._inside("nft", "--file", "-", stdin=script)

    def unplug(self, address: IPv4Address) -> None:
        self._change(port_of(address), "delete {}")

    def _exists(self) -> bool:
        # Path.is_mount knows only folders before Python 3.12.
        return os.path.ismount(self.namespace)

    def _change(self, link: str, how: str) -> None:
        """Does nothing to a link that is not there. The kernel removes a dead host's in its own time."""
        try:
            self._ip(f"link {how.format(link)}")
        except KeelwrightError:
            if link in self._links():
                raise

    def _links(self) -> set[str]:
        if not self._exists():
            return set()
        return {link["ifname"] for link in json.loads(self._inside("ip", "-json", "link"))}

    def _ip(self, *commands: str) -> None:
        self._inside("ip", "-batch", "-", stdin="\n".join(commands))

    def _inside(self, *command: str, stdin: str = "") -> str:
        return run("nsenter", f"--net={self.namespace}", *command, stdin=stdin)


def change_addresses(init: int, switch: Switch, wanted: set[IPv4Address]) -> None:
    """Give the running host of this process just these addresses, as a DHCP client would. A VIP stays."""
    (link,) = json.loads(_ip_of(init, "-json", "address", "show", "eth0"))
    own = [each for each in link["addr_info"] if each["scope"] == "global" and each["prefixlen"] in (24, 64)]
    held = {f"{each['local']}/{each['prefixlen']}" for each in own}
    new = {f"{address}/24" for address in wanted}
    v6 = [lab_ipv6_address(address) for address in wanted] if has_ipv6() else []
    new |= {f"{address}/64" for address in v6}
    # The kernel deletes the other addresses of a subnet with its first, so each is deleted alone and put back.
    for address in sorted(held - new):
        with tolerating(KeelwrightError):
            _ip_of(init, "address", "delete", address, "dev", "eth0")
    commands = [f"address replace {address} dev eth0{' nodad' * (':' in address)}" for address in sorted(new)]
    _ip_of(init, "-batch", "-", stdin="\n".join((*commands, f"route replace default via {switch.gateway}")))


def announce(address: IPv4Address, switch: Switch, inits: Iterable[int]) -> None:
    """The workstation and the hosts of these processes forget which machine had the address, as after an ARP notice."""
    run("ip", "neighbour", "flush", "to", str(address), "dev", switch.uplink)
    for init in inits:
        for each in (address, lab_ipv6_address(address)):
            _ip_of(init, "neighbour", "flush", "to", str(each))


def _ip_of(init: int, *words: str, stdin: str = "") -> str:
    return run("nsenter", f"--target={init}", "--net", "ip", *words, stdin=stdin)
