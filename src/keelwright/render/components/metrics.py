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
from keelwright.render.component import Component
from keelwright.render.components.balancers import haproxy, roots_file
from keelwright.render.context import RenderContext

# The source of what Keelwright itself publishes about a host.
HOST = "host"
REPORTER = f"{METRICS}-{HOST}"
REPORTER_SOCKET = f"/run/{REPORTER}.sock"
REPORT_SCRIPT = paths.config(METRICS, "report")

_REPORT = rf"""
export LC_ALL=C TZ=UTC0
# Closing a socket with unread data would reset it.
while read -r line && [ ${{#line}} -gt 1 ]; do :; done
printf 'HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n'
gauge() {{ printf '# HELP keelwright_%s %s\n# TYPE keelwright_%s gauge\n' $1 "$2" $1; }}

# Hosts need not have openssl. In DER the two dates are digits and a Z, two bytes apart.
expiry() {{
  sed -n '/BEGIN CERT/,/END CERT/p; /END CERT/q' "$1" | grep -v ^- | base64 -d | tr -c 0-9Z ' ' |
    grep -oE '[0-9]{{12}}Z  [0-9]{{12,14}}Z' | head -n 1 |
    sed -E 's/.* //; s/^.{{13}}$/20&/; s/(.{{8}})(..)(..)(..)Z/\1 \2:\3:\4/'
}}
gauge certificate_expiry_timestamp_seconds 'When a certificate on this host expires.'
for path in $(cat {paths.manifest("*")} | grep -E '^{paths.PKI}/.*\.(crt|pem)$' | sort -u); do
  until=$(expiry $path) && [ -n "$until" ] && seconds=$(date -u -d "$until" +%s) || continue
  echo "keelwright_certificate_expiry_timestamp_seconds{{file=\"${{path#{paths.PKI}/}}\"}} $seconds"
done

[ -n "$is_master" ] || exit 0
taken=$(sed -n 's/^"good": {{"time": "\([^"]*\)".*/\1/p' {LAST_BACKUP} 2>/dev/null)
gauge backup_last_success_timestamp_seconds 'When the last good backup that this master knows of was taken, or 0.'
echo "keelwright_backup_last_success_timestamp_seconds $(date -u -d "${{taken:-@0}}" +%s)"
gauge backup_failing 'Whether a backup has failed here since the last good one.'
if grep -qs '^"failure": {{' {LAST_BACKUP}; then failing=1; else failing=0; fi
echo "keelwright_backup_failing $failing"
gauge backup_scheduled 'Whether the masters take backups on a schedule.'
echo "keelwright_backup_scheduled $is_scheduled"
"""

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
    facts = f"is_master={'yes' * host.is_control_plane} is_scheduled={int(bool(spec.backup.effective_schedule))}"
    files = (
        roots,
        File(REPORT_SCRIPT, facts + _REPORT, effect=Effect.NONE),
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
