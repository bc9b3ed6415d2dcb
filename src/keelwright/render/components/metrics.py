"""A third haproxy, on every host, through which Prometheus reads what listens only locally."""

from keelwright.model import paths, ports
from keelwright.model import services as named
from keelwright.model.certificates import Leaf
from keelwright.model.services import METRICS, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.operations import SCRAPERS
from keelwright.model.state.backups import LAST_BACKUP
from keelwright.model.state.member_names import SLOTS
from keelwright.model.state.record import Trust
from keelwright.render.component import Component, host_script
from keelwright.render.components.balancers import haproxy, roots_file
from keelwright.render.context import RenderContext

# The source of what Keelwright itself publishes about a host.
HOST = "host"
REPORTER = f"{METRICS}-{HOST}"
REPORTER_SOCKET = f"/run/{REPORTER}.sock"
REPORT_SCRIPT = paths.config(METRICS, "report")

_SOCKET_UNIT = f"""\
# Written by Keelwright. `keelwright apply` undoes edits.
[Unit]
Description=Requests for this host's backup and certificate metrics
PartOf={METRICS}.service

[Socket]
ListenStream={REPORTER_SOCKET}
SocketMode=0600
Accept=yes
RemoveOnStop=yes
"""

_REPORTER_UNIT = f"""\
# Written by Keelwright. `keelwright apply` undoes edits.
[Unit]
Description=This host's backup and certificate metrics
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
    """By the name in its path, /metrics/NAME: haproxy's way to each source of metrics on the host."""
    secured = f"ssl verify required verifyhost localhost ca-file {_roots(context).path} crt {_leaf(host).key_path}"
    known = {
        **{component: f"127.0.0.1:{slot.metrics_port}" for component, slot in SLOTS.items()},
        named.API_SERVER: f"{host.address}:{context.spec.kubernetes.api_server.port} {secured}",
        named.CONTROLLER_MANAGER: f"127.0.0.1:{ports.CONTROLLER_MANAGER} {secured}",
        named.SCHEDULER: f"127.0.0.1:{ports.SCHEDULER} {secured}",
        named.PROXY: f"127.0.0.1:{ports.PROXY_METRICS}",
        **{name: paths.balancer_socket(name, "health") for name in (named.API_BALANCER, named.ETCD_BALANCER)},
    }
    return {name: known[name] for name in components if name in known} | {HOST: REPORTER_SOCKET}


def gateway(context: RenderContext, host: Host, components: list[str]) -> Component:
    spec, roots, leaf = context.spec, _roots(context), _leaf(host)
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
    switches = {
        "IS_CONTROL_PLANE": "yes" * host.is_control_plane,
        "IS_SCHEDULED": int(bool(spec.backup.effective_schedule)),
    }
    files = (
        roots,
        File(REPORT_SCRIPT, host_script("metrics", LAST_BACKUP=LAST_BACKUP, **switches), effect=Effect.NONE),
        File(f"{paths.UNITS}/{REPORTER}.socket", _SOCKET_UNIT, mode=0o644),
        File(f"{paths.UNITS}/{REPORTER}@.service", _REPORTER_UNIT, mode=0o644, effect=Effect.NONE),
    )
    start_socket = ("ExecStartPre", f"systemctl --no-block start {REPORTER}.socket")
    return haproxy(METRICS, "Gateway to this host's metrics", text, files, (leaf,), (start_socket,))


def _roots(context: RenderContext) -> File:
    return roots_file(METRICS, context, Trust.KUBERNETES)


def _leaf(host: Host) -> Leaf:
    """Only a master has sources that ask who is calling, so no other host's key can read another's metrics."""
    groups = (SCRAPERS,) if host.is_control_plane else ()
    serves = (host.name, str(host.address))
    return Leaf(
        "metrics", Trust.KUBERNETES, METRICS, groups, serves, host.is_control_plane, combined=True, is_reread=True
    )
