"""The haproxy on every host through which Prometheus scrapes the components that listen only locally."""

from keelwright.model import paths, ports
from keelwright.model import services as named
from keelwright.model.certificates import Leaf
from keelwright.model.services import METRICS, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.operations import SCRAPERS
from keelwright.model.state.backups import LAST_BACKUP
from keelwright.model.state.member_names import SLOTS
from keelwright.model.state.record import Trust
from keelwright.render.component import Component, host_script, unit_file
from keelwright.render.components.balancers import haproxy, roots_file
from keelwright.render.context import RenderContext

# The unit that serves Keelwright's own metrics, at /metrics/host.
REPORTER = f"{METRICS}-host"
REPORTER_SOCKET = f"/run/{REPORTER}.sock"
REPORT_SCRIPT = paths.config(METRICS, "report")

_SOCKET_UNIT = f"""\
PartOf={METRICS}.service

[Socket]
ListenStream={REPORTER_SOCKET}
SocketMode=0600
Accept=yes
RemoveOnStop=yes
"""

_REPORTER_UNIT = f"""\
CollectMode=inactive-or-failed

[Service]
ExecStart=/bin/sh {REPORT_SCRIPT}
StandardInput=socket
StandardError=journal
RuntimeMaxSec=30
# Or the journal would get two lines for every scrape.
LogLevelMax=notice
"""


def sources(context: RenderContext, host: Host, components: list[str]) -> dict[str, str]:
    """Maps the NAME in /metrics/NAME to haproxy's `server` line for that source on this host."""
    ca = roots_file(METRICS, context, Trust.KUBERNETES).path
    secured = f"ssl verify required verifyhost localhost ca-file {ca} crt {_leaf(host).key_path}"
    known = {
        **{component: f"127.0.0.1:{slot.metrics_port}" for component, slot in SLOTS.items()},
        named.API_SERVER: f"{host.address}:{context.spec.kubernetes.api_server.port} {secured}",
        named.CONTROLLER_MANAGER: f"127.0.0.1:{ports.CONTROLLER_MANAGER} {secured}",
        named.SCHEDULER: f"127.0.0.1:{ports.SCHEDULER} {secured}",
        named.PROXY: f"127.0.0.1:{ports.PROXY_METRICS}",
        **{name: paths.balancer_socket(name, "health") for name in (named.API_BALANCER, named.ETCD_BALANCER)},
    }
    return {name: known[name] for name in components if name in known} | {"host": REPORTER_SOCKET}


def gateway(context: RenderContext, host: Host, components: list[str]) -> Component:
    spec, roots, leaf = context.spec, roots_file(METRICS, context, Trust.KUBERNETES), _leaf(host)
    servers = sources(context, host, components)
    routes = "".join(f"  use_backend {name} if {{ path /metrics/{name} }}\n" for name in servers)
    backends = "".join(
        f"\nbackend {name}\n  http-request set-path /metrics\n  server local {server}\n"
        for name, server in servers.items()
    )
    text = f"""\
global
  maxconn 200
  log stdout format short daemon notice
  ssl-default-bind-options ssl-min-ver TLSv1.3

defaults
  mode http
  timeout connect 1s
  timeout http-request 10s
  timeout client 2m
  timeout server 30s

frontend health
  bind {paths.balancer_socket(METRICS, "health")} mode 600
  http-request return status 200

frontend scrapers
  bind {host.address}:{spec.monitoring.port} ssl crt {leaf.key_path} ca-file {roots.path} verify required
  # The same authority signs for every kubelet and every user.
  http-request deny unless {{ ssl_c_s_dn(O) -m str {SCRAPERS} }} METH_GET
{routes}\
  default_backend nothing

backend nothing
  http-request return status 404
{backends}"""
    is_scheduled, is_control_plane = int(bool(spec.backup.effective_schedule)), "yes" * host.is_control_plane
    places = {"LAST_BACKUP": LAST_BACKUP, "REPAIR_METRICS": paths.REPAIR_METRICS}
    script = host_script("files/metrics.sh", **places, IS_MASTER=is_control_plane, IS_SCHEDULED=is_scheduled)
    files = (
        roots,
        File(REPORT_SCRIPT, script, effect=Effect.NONE),
        unit_file(f"{REPORTER}.socket", "Requests for this host's backup and certificate metrics", _SOCKET_UNIT),
        unit_file(f"{REPORTER}@.service", "This host's backup and certificate metrics", _REPORTER_UNIT, Effect.NONE),
    )
    start_socket = ("ExecStartPre", f"systemctl --no-block start {REPORTER}.socket")
    return haproxy(METRICS, "Gateway to this host's metrics", text, files, (leaf,), (start_socket,))


def _leaf(host: Host) -> Leaf:
    """Only control-plane components ask for a client certificate, so no worker's key can scrape another host."""
    is_client, names = host.is_control_plane, (host.name, str(host.address))
    groups = (SCRAPERS,) if is_client else ()
    return Leaf("metrics", Trust.KUBERNETES, METRICS, groups, names, is_client, combined=True, is_reread=True)
