"""Rules about an etcd that others run."""

from collections.abc import Iterator

from keelwright.config.checks.hosts import roles, title
from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake
from keelwright.model.spec.cluster import Role
from keelwright.model.spec.syntax import values as syntax
from keelwright.model.spec.syntax.scalars import boolean


def check(file: Draft) -> Iterator[Mistake]:
    etcd = file["etcd"]
    if not isinstance(etcd["external"].written, dict):
        return
    for host in file["hosts"].items():
        if Role.ETCD in (roles(host) or ()):
            yield host["roles"].mistake(
                f"With `etcd.external`, {title(host)} cannot have the role etcd.",
                "Take the role away, or remove `etcd.external`.",
            )
    settings = [etcd[name] for name in ("extraArgs", "files", "env", "volumes")]
    settings = [each for each in settings if each.names() or each.items()]
    if etcd["auxiliary"].read(boolean):
        settings.append(etcd["auxiliary"])
    for setting in settings:
        yield setting.mistake("Keelwright does not run an external etcd, so this would do nothing.", "Remove it.")
    yield from _tls(etcd["external"])


def _tls(external: Draft) -> Iterator[Mistake]:
    urls = (endpoint.read(syntax.etcd_url) for endpoint in external["endpoints"].items())
    schemes = {url.partition(":")[0] for url in urls if url}
    if schemes == {"http"}:
        for name in ("ca", "cert", "key"):
            if external[name].given:
                yield external[name].mistake("The endpoints are http, which has no TLS.", "Use https, or remove it.")
        return
    if schemes == {"https"} and external["ca"].absent:
        yield external["ca"].mistake(
            "Endpoints with https need the authority of their certificates.", "Add `ca`, as PEM text or a path."
        )
    for given, other in (("cert", "key"), ("key", "cert")):
        if external[given].given and external[other].absent:
            yield external[other].mistake(f"`{given}` needs `{other}`.", "Give both, or neither.")
