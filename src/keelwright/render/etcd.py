"""An etcd member."""

from collections.abc import Iterable

from keelwright.model import paths, ports
from keelwright.model.artifacts import Artifact
from keelwright.model.certificates import Leaf, authority_path
from keelwright.model.record import Trust
from keelwright.model.services import ETCD
from keelwright.model.spec import Host
from keelwright.render.blueprint import Blueprint
from keelwright.render.component import Component, HttpProbe, flags
from keelwright.render.credentials import authority_file
from keelwright.render.systemd import environment_line

# An empty member that its peers remember would vote as if it had promised nothing.
_REFUSE_EMPTY_START = (
    f'/bin/sh -c "ls {paths.ETCD_DATA}/member/wal/*.wal >/dev/null 2>&1 || test -e {paths.ETCD_FIRST_START} || '
    f"{{ echo 'error: {paths.ETCD_DATA} holds no data: is the state disk mounted?'; exit 1; }}\""
)


def peer_url(address: object) -> str:
    return f"https://{address}:{ports.ETCD_PEER}"


def first_start_environment(members: Iterable[tuple[str, str]], founding_token: str | None) -> str:
    """Kept out of the unit, which therefore stays the same when the members change."""
    listed = ",".join(f"{name}={peer_url(address)}" for name, address in members)
    lines = environment_line("ETCD_INITIAL_CLUSTER", listed)
    lines += environment_line("ETCD_INITIAL_CLUSTER_STATE", "new" if founding_token else "existing")
    return lines + (environment_line("ETCD_INITIAL_CLUSTER_TOKEN", founding_token) if founding_token else "")


def etcd(blueprint: Blueprint, host: Host) -> Component:
    settings = blueprint.spec.etcd
    assert settings.version, "the record's defaults supply it"
    names = (host.name, str(host.address), "localhost", "127.0.0.1")
    # Also a client: etcd's JSON gateway dials its own member with it.
    server = Leaf("etcd/server", Trust.ETCD, host.name, serves=names)
    peer = Leaf("etcd/peer", Trust.ETCD, host.name, serves=names)
    client_url = f"https://{host.address}:{ports.ETCD_CLIENT}"
    metrics_url = f"http://127.0.0.1:{ports.ETCD_METRICS}"
    ours = {
        "name": host.name,
        "data-dir": paths.ETCD_DATA,
        "listen-client-urls": f"{client_url},https://127.0.0.1:{ports.ETCD_CLIENT}",
        "advertise-client-urls": client_url,
        "listen-peer-urls": peer_url(host.address),
        "initial-advertise-peer-urls": peer_url(host.address),
        "listen-metrics-urls": metrics_url,
        "cert-file": server.certificate_path,
        "key-file": server.key_path,
        "trusted-ca-file": authority_path(Trust.ETCD),
        "client-cert-auth": "true",
        "peer-cert-file": peer.certificate_path,
        "peer-key-file": peer.key_path,
        "peer-trusted-ca-file": authority_path(Trust.ETCD),
        "peer-client-cert-auth": "true",
        "snapshot-count": 10000,
        "experimental-initial-corrupt-check": "true",
        "experimental-watch-progress-notify-interval": "5s",
    }
    return Component(
        name=ETCD,
        description="etcd",
        command=(f"{paths.current('etcd')}/etcd", *flags(ours, settings)),
        artifacts=(Artifact("etcd", settings.version),),
        files=(authority_file(blueprint.record.keys, Trust.ETCD),),
        leaves=(server, peer, Leaf("etcd/healthcheck-client", Trust.ETCD, "kube-etcd-healthcheck-client")),
        settings=settings,
        liveness=HttpProbe(f"{metrics_url}/livez"),
        readiness=HttpProbe(f"{metrics_url}/health?exclude=NOSPACE"),
        unit=(
            ("EnvironmentFile", f"-{paths.ETCD_FIRST_START}"),
            ("ExecStartPre", _REFUSE_EMPTY_START),
            ("Nice", "-10"),
            ("CPUWeight", "1000"),
            ("OOMScoreAdjust", "-999"),
        ),
    )
