"""How components reach servers outside the cluster: the HTTP proxy, and the extra CAs to trust."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from string import digits
from urllib.parse import urlsplit

from keelwright.model import paths
from keelwright.model import services as named
from keelwright.model.services import File
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.member_names import SLOTS
from keelwright.render.component import Component

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
# Go reads this in place of the system's bundle, and still reads the system's folders, which hold that bundle.
_TRUST_VARIABLE = "SSL_CERT_FILE"

# This covers every host, the VIP and both ranges, and does not change when hosts come and go.
_EVERY_ADDRESS = ("0.0.0.0/0", "::/0")
# The others talk only to the cluster.
_PROXIED = (named.API_SERVER, named.CONTAINERD)
_TRUSTING = (*_PROXIED, named.CONTROLLER_MANAGER, named.SCHEDULER, named.KUBELET)
# These dial other hosts, and would send that to a proxy that systemd's DefaultEnvironment names.
_SHIELDED = (*_PROXIED, *SLOTS)


def proxy_environment(spec: ClusterSpec) -> dict[str, str]:
    proxy = spec.http_proxy
    urls = {name: url for name, url in (("HTTP_PROXY", proxy.http), ("HTTPS_PROXY", proxy.https)) if url}
    if not urls:
        return {}
    own = [spec.endpoint.address, *spec.endpoint.names] if spec.endpoint else []
    own += [urlsplit(url).hostname or "" for url in (spec.etcd.external.endpoints if spec.etcd.external else ())]
    names = sorted(name for name in own if ":" not in name and not name.replace(".", "").isdigit())
    excluded = (*_EVERY_ADDRESS, "localhost", ".svc", f".{spec.network.dns_domain}", *names, *proxy.no_proxy)
    return urls | {"NO_PROXY": ",".join(dict.fromkeys(excluded))}


def proxy_exports(proxy: Mapping[str, str]) -> str:
    """Shell that gives the `proxy_environment` to apt, dnf and whatever they start. It may hold a password."""
    if not proxy:
        return ""
    # apt knows no ranges, and compares only how a name ends. Every IPv4 address ends in a digit.
    proxy = {**proxy, "NO_PROXY": ",".join((proxy["NO_PROXY"], *digits))}
    # apt and curl read only the lower case, and some other programs only the upper.
    return "".join(
        f"export {spelling}={shlex.quote(value)}\n"
        for name, value in proxy.items()
        for spelling in (name, name.lower())
    )


def with_proxy_and_cas(component: Component, spec: ClusterSpec) -> Component:
    """The component's own `env` overrides both."""
    if not component.command:
        return component
    environment = proxy_environment(spec) if component.name in _PROXIED else {}
    files, unit = component.files, component.unit
    if spec.trust and component.name in _TRUSTING:
        bundle = File(paths.config(component.name, "trust.crt"), "".join(spec.trust), mode=0o644)
        environment[_TRUST_VARIABLE], files = bundle.path, (*files, bundle)
    own = component.settings.env
    # Go would prefer our NO_PROXY to their no_proxy.
    environment = {name: value for name, value in environment.items() if name.lower() not in own} | dict(own)
    if component.name in _SHIELDED and (undeclared := [name for name in PROXY_VARIABLES if name not in environment]):
        unit = (*unit, ("UnsetEnvironment", " ".join(undeclared)))
    if (environment, files, unit) == (own, component.files, component.unit):
        return component
    settings = component.settings.model_copy(update={"env": environment})
    return replace(component, settings=settings, files=files, unit=unit)
