"""An etcd member."""

from base64 import b64encode
from collections.abc import Iterable

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.version_rules import etcd_liveness_path, etcd_version_flags
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.services import ETCD, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.state.member_names import SLOTS, Slot, member_name_of
from keelwright.model.state.record import Record, Trust
from keelwright.model.state.snapshot import Facts
from keelwright.render.component import Component, HttpProbe, flags
from keelwright.render.context import RenderContext
from keelwright.render.credentials import ca_file
from keelwright.render.systemd import environment_line

# The key under which an etcd cluster announces that it has replaced an earlier one.
STORE_KEY = "/keelwright/store"
_GUARD = File(paths.config(ETCD, "newer-store"), hostscripts.script("files/newer-store.sh"), effect=Effect.NONE)


def announcement(record: Record) -> str:
    return f"{record.etcd_token} {record.least_revision}"


def _guard_files(context: RenderContext, host: Host) -> tuple[File, ...]:
    """For the script that keeps a member down once a restore or a recovery has replaced its etcd cluster."""
    peers = (each for each in context.spec.sorted_hosts if each.name != host.name)
    others = (each for each in peers if each.is_etcd or each.is_control_plane)
    settings = hostscripts.settings(
        PEERS=" ".join(f"https://{each.address}:{SLOTS[ETCD].client_port}" for each in others),
        PKI=f"{paths.PKI}/etcd",
        KEY=b64encode(STORE_KEY.encode()).decode(),
        FIRST_REVISION=context.record.least_revision,
        TOKEN_FILE=paths.ETCD_STORE,
        MARK=paths.SUPERSEDED,
    )
    return _GUARD, File(paths.config(ETCD, "settings"), settings, effect=Effect.NONE)


def _refuse_empty_start(slot: Slot) -> str:
    """A known member that starts without its log would vote as if it had acknowledged no write."""
    return (
        f'/bin/sh -c "ls {slot.data}/member/wal/*.wal >/dev/null 2>&1 || test -e {slot.first_start} || '
        f"{{ echo 'error: {slot.data} holds no data: is the state disk mounted?'; exit 1; }}\""
    )


def member_list(members: Iterable[tuple[str, str]]) -> str:
    return ",".join(f"{name}={peer_url}" for name, peer_url in members)


def first_start_environment(members: Iterable[tuple[str, str]], token: str | None) -> str:
    """Kept out of the unit, so that the unit does not change with the members. Only a bootstrap has a token."""
    values = {"CLUSTER": member_list(members), "CLUSTER_STATE": "new" if token else "existing", "CLUSTER_TOKEN": token}
    return "".join(environment_line(f"ETCD_INITIAL_{name}", value) for name, value in values.items() if value)


def etcd(component: str, context: RenderContext, host: Host, _: Facts) -> Component:
    slot, member = SLOTS[component], member_name_of(host.name, component)
    release, timers = context.release(component, host.name), context.record.timers
    settings, binary = release.spec.etcd, Artifact("etcd", release.version)
    folder = paths.current("etcd") if component == ETCD else paths.unpacked(binary)
    names = (host.name, str(host.address), "localhost", "127.0.0.1")
    # Also a client: etcd's JSON gateway dials its own member with it.
    server = Leaf("etcd/server", Trust.ETCD, host.name, serves=names, is_reread=True)
    # Peers check it against the address that they dial, and against the one that it connects from.
    former = context.record.journal.moves.former_addresses.get(host.name, ())
    peer = Leaf("etcd/peer", Trust.ETCD, host.name, serves=(*names, *former), is_reread=True)
    checker = Leaf("etcd/healthcheck-client", Trust.ETCD, "kube-etcd-healthcheck-client", is_reread=True)
    client_url = f"https://{host.address}:{slot.client_port}"
    metrics_url = f"http://127.0.0.1:{slot.metrics_port}"
    is_defragmenting = f"find {slot.data}/member/snap -name 'db.tmp*' -mmin -1 | grep -q ."
    # Auxiliary members have no other host to hear from.
    guard_files = _guard_files(context, host) if component == ETCD else ()
    guard = (("ExecStartPre", f"/bin/sh {_GUARD.path} check"), ("ExecStartPost", f"-/bin/sh {_GUARD.path} watch"))
    ours = {
        "name": member,
        "data-dir": slot.data,
        "listen-client-urls": f"{client_url},https://127.0.0.1:{slot.client_port}",
        "advertise-client-urls": client_url,
        "listen-peer-urls": context.peer_url(member),
        "initial-advertise-peer-urls": context.peer_url(member),
        "listen-metrics-urls": metrics_url,
        "cert-file": server.certificate_path,
        "key-file": server.key_path,
        "trusted-ca-file": ca_path(Trust.ETCD),
        "client-cert-auth": "true",
        "peer-cert-file": peer.certificate_path,
        "peer-key-file": peer.key_path,
        "peer-trusted-ca-file": ca_path(Trust.ETCD),
        "peer-client-cert-auth": "true",
        "snapshot-count": 10000,
        # etcd refuses a timeout of less than five heartbeats, so a user who sets those gets its own default.
        "election-timeout": None if "heartbeat-interval" in settings.extra_args else timers.election_timeout,
        **etcd_version_flags(release.version),
    }
    return Component(
        name=component,
        description="etcd" if component == ETCD else "Auxiliary etcd member",
        command=(f"{folder}/etcd", *flags(ours, settings)),
        artifacts=(binary,),
        is_linked=component == ETCD,
        files=(ca_file(context.record.keys, Trust.ETCD), *guard_files),
        leaves=(server, peer, checker),
        settings=settings,
        writes=(slot.data,),
        liveness=HttpProbe(metrics_url + etcd_liveness_path(release.version), unless=is_defragmenting),
        readiness=HttpProbe(f"{metrics_url}/health?exclude=NOSPACE"),
        unit=(
            ("EnvironmentFile", f"-{slot.first_start}"),
            ("ExecStartPre", _refuse_empty_start(slot)),
            *(guard if guard_files else ()),
            # The only files with the effect RELOAD are its certificates, which it reads at every handshake.
            ("ExecReload", "/bin/true"),
            # Without a quorum it never exits by itself. Its log is synced, so killing it loses nothing.
            ("TimeoutStopSec", "10"),
            ("Nice", "-10"),
            ("CPUWeight", "1000"),
            ("OOMScoreAdjust", "-999"),
        ),
    )
