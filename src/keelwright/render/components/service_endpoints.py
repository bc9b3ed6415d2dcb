"""The script that takes dead API servers out of the `kubernetes` Service."""

import shlex

from keelwright.model import paths, ports
from keelwright.model.certificates import ca_path
from keelwright.model.services import API_SERVER, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Trust
from keelwright.render.component import host_script
from keelwright.render.context import RenderContext
from keelwright.render.tools import ADMIN


def service_endpoints(context: RenderContext, host: Host) -> File:
    """The API server's unit and its watchdog run it, as the file `hooks` in its folder."""
    spec, etcd = context.spec, context.etcd_access(host)
    tls = {"--cacert": etcd.ca, "--cert": etcd.cert, "--key": etcd.key}
    script = host_script(
        "files/service-endpoints.sh",
        ADDRESS=spec.node_addresses(host).texts[0],
        PORT=spec.kubernetes.api_server.port,
        BALANCER_PORT=ports.API_BALANCER,
        CA=ca_path(Trust.KUBERNETES),
        CERT=ADMIN.certificate_path,
        KEY=ADMIN.key_path,
        ETCD_URLS=shlex.join(etcd.endpoints if spec.etcd.external else [f"https://127.0.0.1:{ports.ETCD_BALANCER}"]),
        ETCD_TLS=shlex.join(word for option, path in tls.items() if path for word in (option, path)),
        LEASES=shlex.quote(f"{context.etcd_prefix}masterleases/"),
    )
    return File(paths.config(API_SERVER, "hooks"), script, effect=Effect.NONE)
