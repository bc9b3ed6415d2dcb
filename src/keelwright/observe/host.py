"""Observes one host in one round trip: runs hostscripts/observe/host.sh and parses its output."""

import base64
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address

from keelwright import hostscripts
from keelwright.clients.etcd.last_write import renewed_at
from keelwright.errors import KeelwrightError
from keelwright.hoststate import records
from keelwright.model import paths
from keelwright.model.catalog.artifacts import ARCHITECTURES, Artifact
from keelwright.model.catalog.os_packages import EXTRA_MODULES, TRIED
from keelwright.model.kubelet.resources import ROOT_DIR
from keelwright.model.reports.probes import probe_failure
from keelwright.model.reports.terminal import last_line
from keelwright.model.services import COMPONENTS, KUBERNETES_BINARIES, parse_fingerprints
from keelwright.model.shell import Shell
from keelwright.model.state import kubeadm
from keelwright.model.state.backups import LAST_BACKUP, parse_last_backup
from keelwright.model.state.host_operations import PatchRun
from keelwright.model.state.inspection import Route
from keelwright.model.state.member_names import SLOTS
from keelwright.model.state.snapshot import Facts, HostState, Unit
from keelwright.observe import kernel
from keelwright.observe.kubelet import installed_kubelet
from keelwright.render import lifecycle, patching, pod, tools
from keelwright.render.components import node, resolver
from keelwright.render.components.containerd import CTR, DROP_IN_NOTES, DROP_INS, PINNED
from keelwright.render.handover import RECYCLED
from keelwright.render.systemd import CURL_READINESS, FINGERPRINT_FUNCTION

_CAP_SYS_RESOURCE = 24

KERNEL_SCRIPT = hostscripts.call("observe/kernel.sh", MODULES_PATTERN="|".join(EXTRA_MODULES))
_HOST_SCRIPT = hostscripts.call(
    "observe/host.sh",
    API_BLOCKED=paths.FENCE,
    BEFORE_RESTORE=paths.BEFORE_RESTORE,
    BINARIES=paths.BINARIES,
    BINARY_VARIABLE=lifecycle.PROGRAM_VARIABLE,
    COMPONENTS=" ".join(COMPONENTS),
    CONFIG=paths.CONFIG,
    CONTAINERD_VERSION=paths.CONTAINERD_VERSION,
    CTR=CTR,
    CURL_PROBE=CURL_READINESS,
    DNS_FORWARD=resolver.FORWARD,
    ETCD_COMPONENTS=" ".join(SLOTS),
    ETCD_TOKEN=paths.ETCD_STORE,
    HANDOVER_DRAINED=RECYCLED,
    IDENTITY=paths.IDENTITY,
    KUBEADM_PARKED=kubeadm.PARKED,
    KUBEADM_PKI=paths.KUBEADM_PKI,
    KUBEADM_PODS=" ".join(kubeadm.POD_NAMES),
    KUBESPRAY_ETCD_SIGN=kubeadm.ETCD_UNIT_SIGN,
    KUBESPRAY_PROXIES=" ".join(kubeadm.PROXY_MANIFESTS),
    KUBELET_ROOT=ROOT_DIR,
    KUBERNETES_UNITS=" ".join(KUBERNETES_BINARIES),
    LAST_BACKUP=LAST_BACKUP,
    LOADED=paths.loaded_files(""),
    NFTABLES_CHOSEN=node.NFTABLES_CHOSEN,
    PINNED_LABEL=PINNED,
    POD_MARK=pod.MARK,
    POD_NOTES=lifecycle.NOTES,
    RECORD=paths.RECORD,
    RESERVE=paths.RESERVE,
    RESOLVED=resolver.RESOLVED,
    SEEDS=paths.SEEDS,
    SET_ASIDE=paths.SET_ASIDE,
    SNAPSHOTS=paths.SNAPSHOTS,
    STATE=paths.STATE,
    STATE_REPLICAS=paths.STATE_REPLICAS,
    STATIC_PODS=paths.STATIC_PODS,
    TOOLS_ON_PATH=tools.ON_PATH,
    TRIED_PACKAGES=TRIED,
    UNITS=paths.UNITS,
)
SCRIPT = FINGERPRINT_FUNCTION + lifecycle.PID_FUNCTIONS + patching.STATE_FUNCTIONS + _HOST_SCRIPT + KERNEL_SCRIPT
SCRIPT += hostscripts.call("observe/drop-ins.sh", DROP_INS=DROP_INS, DROP_IN_NOTES=DROP_IN_NOTES)
SCRIPT += kernel.SCRIPT


async def observe_host(shell: Shell, address: str) -> HostState:
    before = time.time()
    output = await shell.run(SCRIPT, "gather its facts", timeout=60)
    try:
        return parse(output, shell.name, address, before, time.time())
    except (LookupError, ValueError) as error:
        raise KeelwrightError(f"{shell.name}: its facts cannot be parsed ({error!r}).") from error


def by_tag(output: str) -> dict[str, list[str]]:
    tagged: dict[str, list[str]] = defaultdict(list)
    for line in output.splitlines():
        tag, _, value = line.partition(" ")
        tagged[tag].append(value)
    return tagged


def parse(output: str, name: str, address: str, asked_at: float, answered_at: float) -> HostState:
    tagged = by_tag(output)
    record = records.decode(decoded(tagged["record"][0]), name) if tagged["record"] else None
    manifests, loaded = _by_component(tagged["manifest"], -2), _by_component(tagged["loaded"], -1)
    probes = {name: last_line(decoded(text)) for name, _, text in (line.partition(" ") for line in tagged["probe"])}
    return HostState(
        facts=_facts(tagged, address, asked_at, answered_at),
        kernel=kernel.parse(tagged),
        identity=records.decode_identity(decoded(tagged["identity"][0]), name) if tagged["identity"] else None,
        record=record,
        record_damaged=bool(tagged["record"]) and record is None,
        files=parse_fingerprints(tagged["file"]),
        units={
            component: Unit(
                running=component in tagged["running"],
                ready=component in tagged["ready"],
                starts_at_boot=component in tagged["enabled"],
                manifest=frozenset(manifests[component]),
                loaded=parse_fingerprints(loaded[component]),
                probe_output=probe_failure(component, probes.get(component, "")),
            )
            for component in COMPONENTS
        },
        artifacts=frozenset(Artifact(*folder.split("/")[-2:]) for folder in tagged["artifact"]),
        binaries=frozenset(
            Artifact(*path.split("/")[-3:-1]) for path in tagged["binary"] if path.startswith(f"{paths.BINARIES}/")
        ),
        images=frozenset(filter(None, tagged["image"])),
        etcd_data=frozenset(tagged["data"]),
        may_start_empty=frozenset(tagged["may-start-empty"]),
        etcd_store=next(iter(tagged["etcd-token"]), None),
        seeds={
            path: int(revision) if revision.isdigit() else None for path, revision in map(str.split, tagged["seed"])
        },
        seeds_written={
            path: time
            for path, lease in map(str.split, tagged["seed-lease"])
            if (time := renewed_at(base64.b64decode(lease)))
        },
        has_reserve=bool(tagged["reserve"]),
        copies=tuple(tagged["copy"]),
        last_backup=parse_last_backup(decoded(tagged["backup"][0])) if tagged["backup"] else None,
        patch=PatchRun.parse("".join(tagged["patch"])),
        set_aside_clusters=frozenset(filter(None, map(records.cluster_name_in, map(decoded, tagged["set-aside"])))),
        of_kubeadm=frozenset(tagged["kubeadm"]),
        of_kubespray=frozenset(tagged["kubespray"]),
        parked=frozenset(name.removesuffix(".yaml") for name in tagged["parked"]),
        is_api_blocked=bool(tagged["api"]),
        state_replicas=records.decode_state_replicas(decoded("".join(tagged["state-replicas"]))),
        clients={endpoint: int(count) for endpoint, count in map(str.split, tagged["clients"])},
        handover=frozenset(tagged["handover"][0].split()) if tagged["handover"] else None,
        is_path_outdated=bool(tagged["stub"]),
        kubelet=installed_kubelet(
            decoded("".join(tagged["kubelet-config"])), tagged["kubelet-flag"], dict(map(str.split, tagged["policy"]))
        ),
    )


def _facts(tagged: dict[str, list[str]], address: str, asked_at: float, answered_at: float) -> Facts:
    hostname, machine = tagged["system"][0].split()
    held = _parse_links(tagged)
    link, prefix_length = held.get(address, (None, 32))
    mtus = _by_component(tagged["mtu"], -2)
    clock = int(tagged["clock"][0])
    for_state, for_binaries = (math.prod(map(int, line.split())) for line in tagged["free"])
    containerd = re.search(r"\d+\.\d+\.\d+", "".join(tagged["containerd"]))
    return Facts(
        hostname=hostname,
        boot_id="".join(tagged["boot"]),
        machine_id="".join(tagged["machine"]),
        distribution="".join(tagged["distribution"]),
        package_manager=next(iter(tagged["installer"]), None),
        libc=tuple(map(int, re.findall(r"\d+", tagged["glibc"][0])[:2])) if tagged["glibc"] else None,
        architecture=ARCHITECTURES.get(machine, machine),
        interface=link,
        prefix_length=prefix_length,
        mtu=int(mtus[link][0]) if link and link in mtus else Facts.mtu,
        # After a handover the VIP stays on loopback for a while, where it does not count as held.
        addresses=frozenset(each for each, (interface, _) in held.items() if interface != "lo"),
        # The host read its clock, to the second, at some moment between the question and the answer.
        clock_offset=clock - min(max(clock, int(asked_at)), answered_at),
        free_state_bytes=for_state,
        free_binary_bytes=for_binaries,
        processors=int(tagged["processors"][0]),
        memory_bytes=int(tagged["memory"][0]) << 10,
        huge_page_bytes=sum(map(int, tagged["huge-pages"])) << 10,
        cgroups=2 if tagged["cgroups"] else 1,
        containerd=containerd[0] if containerd else None,
        containerd_drop_ins=tuple(tagged["drop-in"]),
        drop_in_notes=tuple(tagged["drop-in-note"]),
        may_lower_oom_score=bool(int(tagged["capabilities"][0].split()[1], 16) >> _CAP_SYS_RESOURCE & 1),
        may_size_conntrack=not tagged["conntrack"],
        resolv_conf=resolver.RESOLVED if tagged["resolver"] else Facts.resolv_conf,
        keeps_resolv_conf=bool(tagged["resolv-conf"]),
        dns_upstreams=tuple(tagged["dns"][0].partition("forward . ")[2].split()) if tagged["dns"] else None,
        apparmor=bool(tagged["apparmor"]),
        tried_packages=frozenset(tagged["tried"]),
        packages=frozenset(tagged["package"]),
        kernel="".join(tagged["kernel"]),
        missing_modules=frozenset(EXTRA_MODULES if tagged["modules"] else ()).difference(tagged["has-module"]),
        chose_nftables=bool(tagged["nftables"]),
        selinux_enforces_at_boot=tagged["selinux-at-boot"] == ["enforcing"],
        missing_binaries=frozenset(tagged["missing"]),
        stray_manifests=tuple(tagged["stray"]),
        remains=tuple(tagged["remains"]),
    )


def _parse_links(tagged: Mapping[str, list[str]]) -> dict[str, tuple[str, int]]:
    """Map each address to its interface and prefix length."""
    links = {}
    for line in filter(None, tagged["address"]):
        _, interface, _, with_prefix, *_ = line.split()
        held, _, length = with_prefix.partition("/")
        if interface != "lo" or held not in links:
            links[held] = interface, int(length or 32)
    direct = [route for route in parse_routes(tagged["route"]) if not route.has_gateway]
    for address in map(IPv4Address, tagged["local"]):
        around = [(route.destination.prefixlen, route.interface) for route in direct if address in route.destination]
        prefix_length, interface = max(around, default=(32, "lo"))
        links[str(address)] = interface, prefix_length
    for digits, _, length, _, _, interface in map(str.split, tagged["inet6"]):
        links[str(IPv6Address(int(digits, 16)))] = interface, int(length, 16)
    return links


def parse_routes(lines: Iterable[str]) -> tuple[Route, ...]:
    routes = []
    for interface, first, gateway, _, _, _, _, mask, *_ in map(str.split, lines):
        destination = IPv4Network((kernel_address(first), int(mask, 16).bit_count()), strict=False)
        routes.append(Route(destination, interface, has_gateway=bool(int(gateway, 16))))
    return tuple(routes)


def kernel_address(digits: str) -> IPv4Address | IPv6Address:
    """/proc prints each four bytes in the processor's order, which is little-endian on amd64 and arm64."""
    packed = b"".join(bytes.fromhex(digits[start : start + 8])[::-1] for start in range(0, len(digits), 8))
    return IPv4Address(packed) if len(packed) == 4 else IPv6Address(packed)


def _by_component(lines: list[str], position: int) -> dict[str, list[str]]:
    """Sort the output of `grep -H` by one component of each file's path."""
    found = defaultdict(list)
    for line in lines:
        path, _, content = line.partition(":")
        found[path.split("/")[position]].append(content)
    return found


def decoded(encoded: str) -> str:
    return base64.b64decode(encoded).decode(errors="replace")
