"""The two haproxy balancers: one for the API servers on every node, and one for etcd on every control-plane node."""

from keelwright.model import paths, ports
from keelwright.model.certificates import Leaf
from keelwright.model.dual_stack import with_port
from keelwright.model.services import API_BALANCER, API_SERVER, ETCD, ETCD_BALANCER, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.state.member_names import slot_of
from keelwright.model.state.record import Trust
from keelwright.render.component import Component, HttpProbe
from keelwright.render.context import RenderContext

# How many connections a control-plane node sends to its own API server. Further ones go to all servers.
_MOST_KEPT_LOCAL = 100
# An API server uses a member on another host if etcd is dedicated, or if its own has restarted. The health checks take
# 5 s to find that member dead. Linux counts from the first retransmission, so this ends a connection after about 1 s.
# haproxy 3.0 ignores the option on `default-server`. The API balancer must not have it: Linux would also close an
# `exec` whose pod reads its input slowly.
_TCP_USER_TIMEOUT = " tcp-ut 700ms"
_HIGH_PRIORITY = (("Nice", "-10"), ("CPUWeight", "1000"), ("OOMScoreAdjust", "-999"))
_ETCD_CHECKER = Leaf("etcd/balancer-client", Trust.ETCD, "etcd-balancer", combined=True, is_reread=True)


def has_a_server(component: str) -> HttpProbe:
    return HttpProbe("http://balancer/readyz", socket=paths.balancer_socket(component, "health"))


def api_balancer(context: RenderContext, host: Host) -> Component:
    spec = context.spec
    binds = [f"127.0.0.1:{port}" for port in (ports.API_BALANCER, *_local_ports(context, host))]
    if host.is_control_plane:
        # `transparent` binds an address that the host does not hold yet.
        binds += [f"{endpoint} transparent" for endpoint in context.vips]
    port, ca = spec.kubernetes.api_server.port, roots_file(API_BALANCER, context, Trust.KUBERNETES)
    backend = f"""\
  balance roundrobin
  http-check send meth GET uri /readyz
  # A server that fails its check keeps its connections: it may be shutting down gracefully.
  default-server check check-ssl ca-file {ca.path} verifyhost kubernetes
  default-server inter 2s fastinter 500ms downinter 500ms fall 2 rise 1
  # A client's connection that fails counts as a failed check.
  default-server observe layer4 error-limit 1 on-error fail-check
"""
    servers = "".join(f"  server {each.name} {each.address}:{port}\n" for each in context.control_planes)
    backend += servers
    if host.name in context.record.state_replicas:
        backend += f"""\
  # These clients depend on this host anyway. On its own server they depend on no other, and end with it.
  use-server {host.name} if {{ srv_conn({host.name}) lt {_MOST_KEPT_LOCAL} }}
"""
    if context.relays_api(host):
        backend += f"""
# Pods reach the API in the primary family, and a server binds only one address.
listen own-server
  bind {with_port(spec.node_addresses(host).texts[0], port)}
  server {host.name} {host.address}:{port}
"""
    last_resort = ""
    if not host.is_control_plane:
        last_resort = "  use_backend unchecked if { nbsrv(servers) eq 0 }\n"
        backend += f"""
# If every check fails, it may be this host that is too busy for them. Its clients then try for themselves.
backend unchecked
  balance roundrobin
{servers}"""
    text = _settings(API_BALANCER, context, binds, backend, last_resort)
    return haproxy(API_BALANCER, "Balancer over the API servers", text, (ca,), after=(API_SERVER,))


def _local_ports(context: RenderContext, host: Host) -> list[int]:
    """Those of `endpoint.mode: local` that neither Kubespray's proxy nor the host's own API server has."""
    server = context.spec.kubernetes.api_server
    binds_all = host.is_control_plane and (server.extra_args.get("bind-address") or ("",))[-1] in ("0.0.0.0", "::")
    local = () if context.record.shares_hosts_with_kubeadm else context.api_endpoints
    return [each.port for each in local if each.is_local and not (binds_all and each.port == server.port)]


def etcd_balancer(context: RenderContext, host: Host) -> Component:
    """An API server that is given the members directly keeps sending requests to a dead one for 10 s or more."""
    has_own, ca = host.name in context.member_names, roots_file(ETCD_BALANCER, context, Trust.ETCD)
    servers = "".join(
        f"  server {member} {context.address_of(member)}:{slot_of(member).client_port}"
        f"{' inter 3s' if has_own and member != host.name else ''}{_TCP_USER_TIMEOUT if member != host.name else ''}\n"
        for member in sorted(context.member_names, key=lambda member: member != host.name)
    )
    backend = f"""\
  # With a member of its own, the host uses the others only while that one refuses.
  balance {"first" if has_own else "roundrobin"}
  # Status needs no leader, so an election does not look like the death of all members.
  http-check send meth POST uri /v3/maintenance/status body {{}}
  http-check expect status 200
  http-check expect ! string isLearner
  default-server check check-ssl ca-file {ca.path} crt {_ETCD_CHECKER.certificate_path}
  default-server inter 1s fastinter 500ms downinter 250ms fall 2 rise 1 on-marked-down shutdown-sessions
{servers}{"" if has_own else _around_dead_hosts(context)}"""
    text = _settings(ETCD_BALANCER, context, [f"127.0.0.1:{ports.ETCD_BALANCER}"], backend)
    return haproxy(ETCD_BALANCER, "Balancer over etcd", text, (ca,), (_ETCD_CHECKER,), after=(ETCD,))


def _around_dead_hosts(context: RenderContext) -> str:
    """The health checks need seconds to tell a dead member from a busy one, and each new connection to it would hang.

    A kernel answers a SYN at once however busy its host is, so these checks can be quick. They cut no connection.
    """
    members = context.member_names
    rules = "".join(
        f"  use-server {member} if {{ nbsrv(reachable) lt {len(members)} }} {{ srv_is_up(reachable/{member}) }}\n"
        for member in members
    )
    servers = "".join(f"  server {each} {context.address_of(each)}:{slot_of(each).client_port}\n" for each in members)
    return f"""{rules}
backend reachable
  timeout connect 200ms
  default-server check inter 200ms fall 2 rise 1
{servers}"""


def roots_file(component: str, context: RenderContext, trust: Trust) -> File:
    """The CA bundle for haproxy, which accepts a chain only if it ends at a self-signed certificate."""
    roots = "".join(pair.anchor or pair.public for pair in context.record.keys.trusted(trust))
    return File(paths.config(component, "ca.crt"), roots, mode=0o644, effect=Effect.RELOAD)


def _settings(name: str, context: RenderContext, binds: list[str], backend: str, rules: str = "") -> str:
    bind_lines = "".join(f"  bind {address}\n" for address in binds)
    exporter = "  http-request use-service prometheus-exporter if { path /metrics }\n"
    return f"""\
global
  maxconn 8000
  log stdout format short daemon notice
  stats socket {paths.balancer_socket(name, "admin")} mode 600 level admin

defaults
  mode tcp
  log global
  timeout connect 1s
  timeout check 3s
  # A watch or a log stream may be silent for hours. Keep-alives find the peers that are gone.
  timeout client 24h
  timeout server 24h
  option tcpka
  clitcpka-idle 30s
  clitcpka-intvl 10s
  # Until then, a kube-proxy that watched a dead server would not learn that it has left the Service.
  srvtcpka-idle 2s
  srvtcpka-intvl 1s
  srvtcpka-cnt 4
  retries 3
  option redispatch 1

frontend health
  mode http
  bind {paths.balancer_socket(name, "health")} mode 600
{exporter if context.spec.monitoring.enabled else ""}\
  http-request return status 503 if {{ path /readyz }} {{ nbsrv(servers) eq 0 }}
  http-request return status 200

frontend clients
{bind_lines}{rules}\
  default_backend servers

backend servers
  option httpchk
{backend}"""


def haproxy(
    name: str,
    description: str,
    text: str,
    files: tuple[File, ...],
    leaves: tuple[Leaf, ...] = (),
    unit: tuple[tuple[str, str], ...] = _HIGH_PRIORITY,
    after: tuple[str, ...] = (),
) -> Component:
    """`text` must answer the probes on the socket `health`."""
    config = File(paths.config(name, "haproxy.cfg"), text, effect=Effect.RELOAD)
    return Component(
        name=name,
        description=description,
        command=("haproxy", "-Ws", "-f", config.path, "-S", paths.balancer_socket(name, "master")),
        files=(config, *files),
        leaves=leaves,
        liveness=HttpProbe("http://balancer/livez", socket=paths.balancer_socket(name, "health")),
        readiness=has_a_server(name),
        after=after,
        unit=(
            ("Type", "notify"),
            ("KillMode", "mixed"),
            ("SuccessExitStatus", "143"),
            ("RuntimeDirectory", f"keelwright-{name}"),
            ("RuntimeDirectoryMode", "0700"),
            ("ExecReload", f"haproxy -c -q -f {config.path}"),
            ("ExecReload", '/bin/sh -c "kill -USR2 $MAINPID"'),
            *unit,
        ),
    )
