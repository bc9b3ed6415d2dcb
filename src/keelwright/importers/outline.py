"""The cluster file that is being put together, and what it still lacks."""

import re
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keelwright.config.validation import check, conflicts_in
from keelwright.importers import compatibility, pools, syntax, writing
from keelwright.importers.choices import Choices
from keelwright.importers.machines import Machine, give_valid_names, stack_etcd, take_shared_ssh
from keelwright.importers.source import Findings, Value, some
from keelwright.model.catalog.versions import NEWEST_UPSTREAM_KUBERNETES, Series
from keelwright.model.spec.cluster import Network, Role
from keelwright.model.spec.syntax import values

_DEFAULT_NAME = "prod"
_ORDER = (
    "apiVersion",
    "kind",
    "name",
    "kubernetes",
    "endpoint",
    "network",
    "etcd",
    "pki",
    "ssh",
    "httpProxy",
    "trust",
    "registries",
    "artifacts",
    "containerd",
    "upgrade",
    "sysctls",
    "modules",
    "packages",
    "addons",
    "pools",
    "hosts",
)


@dataclass(frozen=True)
class Imported:
    """`text` is `cluster` as YAML, with the three lists as comments. `warnings` are the weightiest of `left_out`."""

    valid: bool
    cluster: dict[str, Any]
    missing: list[str]
    assumed: list[str]
    left_out: list[str]
    text: str
    warnings: list[str]


@dataclass
class Outline:
    choices: Choices
    findings: Findings = field(default_factory=Findings)
    machines: list[Machine] = field(default_factory=list)
    # By field of `network`. They are used if every node has an IPv6 address too.
    ipv6_ranges: dict[str, str] = field(default_factory=dict)
    _is_ipv6_first: bool = False
    _written_for: Series | None = None
    _fields: dict[str, Any] = field(default_factory=dict)

    def put(self, path: str, value: object) -> None:
        """Nothing is put for None or an empty collection."""
        if value in (None, [], {}):
            return
        *above, last = path.split(".")
        section = self._fields
        for name in above:
            section = section.setdefault(name, {})
        section[last] = value

    def get(self, path: str) -> Any:
        found: Any = self._fields
        for name in path.split("."):
            found = (found or {}).get(name)
        return found

    def add(self, path: str, item: object) -> None:
        self.put(path, [*(self.get(path) or ()), item])

    def add_preset(self, item: dict[str, Any]) -> None:
        """The pod network gets a group of its own, which the others wait for."""
        name = "network" if item["preset"] == "cilium" else "base"
        if not any(group["name"] == name for group in self.get("addons") or ()):
            self.add("addons", {"name": name, "items": []})
        self.get("addons")[-1]["items"].append({key: value for key, value in item.items() if value not in (None, {})})

    def local_file(self, path: str) -> dict[str, str]:
        self.findings.assumed.append(f"{path} is on this workstation. Copy it from the cluster, and correct the path.")
        return {"file": path}

    def put_version(self, version: Value) -> None:
        """Its minor counts even beside --kubernetes, because the input's flags were written for it."""
        if minor := re.match(r"(?:stable-|latest-)?[vV]?1\.([0-9]{1,3})\b", str(version.node.value)):
            self._written_for = 1, int(minor[1])
        if self.choices.kubernetes:
            version.ignore()
        elif re.match("stable|latest|ci/|release/", str(version.node.value)):
            version.leave_out("it is a label, which is not resolved")
        else:
            self.put("kubernetes.version", version.read(syntax.release))

    def put_range(self, name: str, value: Value) -> None:
        """The first of several settings for one range counts."""
        if self.get(f"network.{name}"):
            value.ignore()
            return
        ipv4, ipv6 = syntax.halves(value)
        self.put(f"network.{name}", ipv4 and value.read(lambda _: str(values.address_range(ipv4))))
        if ipv6 and (found := value.read(lambda _: syntax.ipv6_range(ipv6))):
            self.ipv6_ranges[name] = found
            self._is_ipv6_first = str(value.node.value).strip().startswith(ipv6)

    def put_endpoint(self, found: tuple[str, int | None] | None, mode: str, names: list[str]) -> None:
        """Needs the machines and the API servers' port. `mode` is that of the endpoint that was `found`."""
        control_planes = [machine.address for machine in self.machines if Role.CONTROL_PLANE in machine.roles]
        if found and (found[0] == "localhost" or found[0].startswith("127.")):
            self.findings.left_out.append(f"The endpoint {found[0]}: each node gets a balancer of its own anyway.")
            found = None
        if found and any(found[0] == machine.address for machine in self.machines):
            mode = "external"
        if self.choices.endpoint:
            found = self.choices.endpoint
            mode = "vip" if syntax.is_address(found[0]) and [found[0]] != control_planes else "external"
        elif found is None and names and len(control_planes) == 1 and control_planes[0]:
            found, mode = (control_planes[0], self.get("kubernetes.apiServer.port")), "external"
        if found is None:
            if names:
                self.findings.left_out.append(f"Names for the certificates, which need an endpoint: {some(names)}.")
            return
        address, port = found
        if address in control_planes and len(control_planes) > 1 and mode == "external":
            self.findings.assumed.append(
                f"Clients use {address}, one of the control-plane nodes, and lose the API with it. "
                "--endpoint with a free address gives them a VIP."
            )
        elif self.choices.endpoint_mode is None:
            meaning = "a free address, which becomes the VIP" if mode == "vip" else "served by your load balancer"
            self.findings.assumed.append(f"The endpoint {address} is {meaning}. --endpoint-mode says otherwise.")
        self.put("endpoint.address", address)
        self.put("endpoint.port", port)
        self.put("endpoint.mode", self.choices.endpoint_mode or mode)
        self.put("endpoint.names", [name for name in dict.fromkeys(names) if name != address])

    def finish(self, source: str, host_remedy: str) -> Imported:
        """`host_remedy` names the option that supplies a host's address."""
        self.findings.raise_problems()
        self.put("name", self.choices.name)
        self.put("kubernetes.version", self.choices.kubernetes)
        if self.get("name") is None:
            self.put("name", _DEFAULT_NAME)
            self.findings.assumed.append(f"The name is {_DEFAULT_NAME}, which cannot change later. --name sets it.")
        give_valid_names(self.machines, self.findings)
        if self.get("etcd.external") is None:
            stack_etcd(self.machines, self.findings)
        self.put("ssh", take_shared_ssh(self.machines))
        self.machines.sort(key=lambda machine: (min(machine.roles), machine.name))
        is_dual_stack = self._put_ipv6_ranges()
        fields: dict[str, Any] = {"apiVersion": "keelwright/v1", "kind": "Cluster", "kubernetes": {}} | self._fields
        fields["kubernetes"] = dict(sorted(fields["kubernetes"].items(), key=lambda entry: entry[0] != "version"))
        fields["hosts"] = [machine.written(is_dual_stack=is_dual_stack) for machine in self.machines]
        compatibility.adjust(fields, self._written_for, self.findings)
        self._share_settings(fields)
        cluster = {key: fields[key] for key in _ORDER if key in fields}
        found = self.findings
        missing, assumed, left_out, warnings = (
            [writing.printable(note) for note in dict.fromkeys(notes)]
            for notes in (self._missing(cluster, host_remedy), found.assumed, found.left_out, found.warnings)
        )
        text = writing.comments(source, {"Missing": missing, "Assumed": assumed, "Left out": left_out})
        return Imported(not missing, cluster, missing, assumed, left_out, text + writing.as_yaml(cluster), warnings)

    def _put_ipv6_ranges(self) -> bool:
        if not self.ipv6_ranges:
            return False
        nodes = [machine for machine in self.machines if machine.roles != {Role.ETCD}]
        lacking = [machine.name for machine in nodes if not machine.ipv6_address]
        if lacking or not nodes or len(self.ipv6_ranges) < 2:
            cause = f"no IPv6 address is given for {some(lacking) or 'any node'}"
            self.findings.left_out.append(
                f"The IPv6 ranges, since {cause if lacking or not nodes else 'only one of the two is given'}. "
                "For dual-stack, make both ranges and each node's address a pair."
            )
            return False
        for name, ipv6 in self.ipv6_ranges.items():
            pair = [self.get(f"network.{name}") or str(getattr(Network(), name)), ipv6]
            self.put(f"network.{name}", pair[::-1] if self._is_ipv6_first else pair)
        return True

    def _share_settings(self, cluster: dict[str, Any]) -> None:
        groups: dict[str, list[str]] = {}
        for machine in self.machines:
            for group in machine.groups:
                groups.setdefault(group, []).append(machine.name)
        self.findings.left_out += pools.drop_rejected(cluster)
        pools.share_settings(cluster, dict(sorted(groups.items())), least_hosts=2)

    def _missing(self, cluster: dict[str, Any], host_remedy: str) -> list[str]:
        """What `validate` would say, with the options that fix it."""
        missing, without_address = [], []
        remedies = {
            "kubernetes.version": f"Pass --kubernetes with a supported release, such as {NEWEST_UPSTREAM_KUBERNETES}.",
            "endpoint": "Pass --endpoint with a free address for the VIP, or with your load balancer's name.",
        }
        if address := self.get("endpoint.address"):
            remedies["endpoint.address"] = remedies["endpoint"]
            remedies["endpoint.port"] = f"Pass --endpoint {address}:6443 --endpoint-mode {self.get('endpoint.mode')}."
        if not any(Role.CONTROL_PLANE in machine.roles for machine in self.machines):
            remedies["hosts"] = host_remedy
        spec, mistakes = check(written := deepcopy(cluster), Path.cwd())
        for mistake in conflicts_in(written, spec) if spec and not mistakes else mistakes:
            match mistake.at:
                case ("hosts", int(index), "address") if not syntax.is_address(self.machines[index].address or ""):
                    without_address.append(self.machines[index].name)
                case ("hosts", int(index), key, *_):
                    missing.append(f"{key} of {self.machines[index].name}: {mistake.message} {mistake.remedy}")
                case _:
                    missing.append(f"{mistake.field}: {mistake.message} {remedies.get(mistake.field, mistake.remedy)}")
        if without_address:
            names = ", ".join(without_address)
            missing.append(f"address of {names}: No IPv4 address is given, and no name is looked up. {host_remedy}")
        return missing
