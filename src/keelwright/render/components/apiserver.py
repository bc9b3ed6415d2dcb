"""kube-apiserver."""

from collections.abc import Iterable
from itertools import groupby

from keelwright.model import paths, ports
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.version_rules import authentication_config_version, kubernetes_version_flags
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.services import API_SERVER, ETCD_BALANCER, Effect, File
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.login import Authentication
from keelwright.model.state.record import EncryptionKey, Keys, Trust
from keelwright.model.state.upgrades import Release
from keelwright.render import hardening
from keelwright.render.component import Component, HttpProbe, flags, host_script, json_file
from keelwright.render.components.service_endpoints import service_endpoints
from keelwright.render.context import ETCD_CLIENT, RenderContext
from keelwright.render.credentials import ca_file

KUBELET_CLIENT = Leaf("apiserver-kubelet-client", Trust.KUBERNETES, "kube-apiserver-kubelet-client")
FRONT_PROXY_CLIENT = Leaf("front-proxy-client", Trust.FRONT_PROXY, "front-proxy-client")
# A stopping server keeps its port open for this long, or until this file says that nothing sends it connections.
_SECONDS_TO_BE_DROPPED, UNUSED = 4, f"{paths.RUN}/apiserver-unused"
# Connections from these source ports still reach the server while all others are diverted to its peers.
UNDIVERTED_PORTS = "61900-61999"
ENCRYPTED_PREFIX = b"k8s:enc:"

_AUDIT_POLICY = json_file(
    paths.config(API_SERVER, "audit-policy.json"),
    {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
            {"level": "Metadata", "resources": [{"group": "", "resources": ["secrets"]}]},
            {
                "level": "None",
                "resources": [
                    {"group": "coordination.k8s.io", "resources": ["leases"]},
                    {"group": "", "resources": ["events"]},
                    {"group": "events.k8s.io", "resources": ["events"]},
                ],
            },
            {
                "level": "None",
                "verbs": ["get", "list", "watch"],
                "users": ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"],
            },
            # Bodies are never logged: any of them may hold a secret.
            {"level": "Metadata"},
        ],
    },
)


def encrypted_prefix(key_name: str) -> bytes:
    return ENCRYPTED_PREFIX + f"secretbox:v1:{key_name}:".encode()


def service_account_key(keys: Keys) -> File:
    return File(f"{paths.PKI}/sa.key", keys.service_account.private, secret=True)


def _serving_leaf(context: RenderContext, host: Host) -> Leaf:
    spec = context.spec
    names = {host.name, *host.addresses.texts, "localhost", "127.0.0.1", spec.network.service_address(1)}
    names |= {"kubernetes", "kubernetes.default", "kubernetes.default.svc"}
    names.add(f"kubernetes.default.svc.{spec.network.dns_domain}")
    names |= {endpoint.address for endpoint in context.api_endpoints}
    names.update(spec.endpoint.names if spec.endpoint else ())
    serves = tuple(sorted(names))
    return Leaf("apiserver", Trust.KUBERNETES, "kube-apiserver", serves=serves, is_client=False, is_reread=True)


def _graceful_stop(url: str) -> File:
    tls = {"CA": ca_path(Trust.KUBERNETES), "CERT": KUBELET_CLIENT.certificate_path, "KEY": KUBELET_CLIENT.key_path}
    hold = {"MOST_SECONDS": _SECONDS_TO_BE_DROPPED, "UNUSED": UNUSED}
    script = host_script("files/apiserver-stop.sh", URL=url, LOCAL_PORTS=UNDIVERTED_PORTS, **tls, **hold)
    return File(paths.config(API_SERVER, "stop"), script, effect=Effect.NONE)


def _authentication(release: Release, desired: Authentication) -> File:
    """Balancers and probes have no credentials. So anonymous requests may reach the health paths, and nothing else."""
    version = authentication_config_version(release.version)
    conditions = [{"path": path} for path in ("/healthz", "/livez", "/readyz")]
    document: dict[str, object] = {
        "apiVersion": f"apiserver.config.k8s.io/{version}",
        "kind": "AuthenticationConfiguration",
        "anonymous": {"enabled": True, "conditions": conditions},
    }
    # The server would reload these by itself, but would ignore invalid ones. A restart rejects them.
    if desired.jwt:
        document["jwt"] = [each.model_dump(exclude_none=True) for each in desired.jwt]
    return json_file(paths.config(API_SERVER, "authentication.json"), document)


def encryption_config(keys: Iterable[EncryptionKey]) -> dict[str, object]:
    providers = []
    for provider, group in groupby(keys, lambda key: key.provider):
        secrets = [{"name": key.name, "secret": key.secret} for key in group]
        providers.append({provider: {} if provider == "identity" else {"keys": secrets}})
    return {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    }


def _encryption(keys: Keys) -> File:
    return json_file(f"{paths.PKI}/encryption.json", encryption_config(keys.encryption), secret=True)


def api_server(context: RenderContext, host: Host) -> Component:
    spec, keys = context.spec, context.record.keys
    release = context.release(API_SERVER, host.name)
    settings = release.spec.kubernetes.api_server
    serving = _serving_leaf(context, host)
    authentication = _authentication(release, spec.kubernetes.authentication)
    encryption, signing_key = _encryption(keys), service_account_key(keys)
    verifying_key = File(f"{paths.PKI}/sa.pub", "".join(pair.public for pair in keys.token_keys), mode=0o644)
    external, etcd = spec.etcd.external, context.etcd_access(host)
    pems = {etcd.ca: external.ca, etcd.cert: external.cert, etcd.key: external.key} if external else {}
    ours = {
        "advertise-address": spec.node_addresses(host).texts[0],
        "bind-address": host.address,
        "secure-port": settings.port,
        "tls-cert-file": serving.certificate_path,
        "tls-private-key-file": serving.key_path,
        "tls-min-version": "VersionTLS12",
        "client-ca-file": ca_path(Trust.KUBERNETES),
        "authentication-config": authentication.path,
        **kubernetes_version_flags(API_SERVER, release.version, release.emulated),
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "allow-privileged": "true",
        "profiling": "false",
        "etcd-servers": ",".join(etcd.endpoints) if external else f"https://127.0.0.1:{ports.ETCD_BALANCER}",
        "etcd-cafile": etcd.ca,
        "etcd-certfile": etcd.cert,
        "etcd-keyfile": etcd.key,
        "encryption-provider-config": encryption.path,
        "kubelet-certificate-authority": ca_path(Trust.KUBERNETES),
        "kubelet-client-certificate": KUBELET_CLIENT.certificate_path,
        "kubelet-client-key": KUBELET_CLIENT.key_path,
        "kubelet-preferred-address-types": "InternalIP",
        "service-cluster-ip-range": spec.network.service_ranges,
        "service-account-issuer": f"https://kubernetes.default.svc.{spec.network.dns_domain}",
        "service-account-key-file": verifying_key.path,
        "service-account-signing-key-file": signing_key.path,
        "proxy-client-cert-file": FRONT_PROXY_CLIENT.certificate_path,
        "proxy-client-key-file": FRONT_PROXY_CLIENT.key_path,
        "requestheader-client-ca-file": ca_path(Trust.FRONT_PROXY),
        "requestheader-allowed-names": FRONT_PROXY_CLIENT.user,
        "requestheader-username-headers": "X-Remote-User",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "audit-policy-file": _AUDIT_POLICY.path,
        "audit-log-path": f"{paths.AUDIT_LOGS}/audit.log",
        "audit-log-maxage": 30,
        "audit-log-maxbackup": 10,
        "audit-log-maxsize": 100,
        "shutdown-delay-duration": f"{context.record.timers.shutdown_delay}s",
        "shutdown-send-retry-after": "true",
        "shutdown-watch-termination-grace-period": "2s",
        **hardening.profile_flags(spec, API_SERVER),
    }
    url, ca = f"https://{host.address}:{settings.port}", ca_path(Trust.KUBERNETES)
    stop = _graceful_stop(url)
    return Component(
        name=API_SERVER,
        description="Kubernetes API server",
        command=(f"{paths.current(API_SERVER)}/{API_SERVER}", *flags(ours, settings)),
        artifacts=(Artifact(API_SERVER, release.version),),
        files=(
            *(ca_file(keys, trust) for trust in Trust),
            *(authentication, encryption, signing_key, verifying_key, _AUDIT_POLICY, stop),
            service_endpoints(context, host),
            *(File(path, pem, secret=True) for path, pem in pems.items() if path and pem),
            *hardening.admission_files(spec),
        ),
        leaves=(serving, KUBELET_CLIENT, ETCD_CLIENT, FRONT_PROXY_CLIENT),
        settings=settings,
        # Restarting an API server does not bring etcd back, and drops its caches and watches.
        liveness=HttpProbe(f"{url}/livez?exclude=etcd", ca),
        readiness=HttpProbe(f"{url}/readyz", ca),
        after=(ETCD_BALANCER,),
        unless_exists=paths.FENCE,
        stop_script=stop.path,
        writes=(paths.AUDIT_LOGS,),
        millicores=250,
        unit=(
            # The only file with the effect RELOAD is its serving certificate, which it watches by itself.
            ("ExecReload", "/bin/true"),
            ("LogsDirectory", "kubernetes"),
            ("LogsDirectoryMode", "0700"),
            ("OOMScoreAdjust", "-997"),
            # Clients wait for it, so on a busy host it comes before the controllers and the kubelet, and after etcd.
            ("CPUWeight", "500"),
        ),
    )
