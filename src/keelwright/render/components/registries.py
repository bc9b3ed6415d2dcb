"""containerd's settings for registries: a hosts.toml for each, and the logins."""

import json
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from keelwright.model import paths
from keelwright.model.services import CONTAINERD, Effect, File
from keelwright.model.spec.company import Registry

# It holds only symlinks, since an empty folder left behind there would still override `_default`.
CONFIG_PATH = paths.config(CONTAINERD, "certs.d")
_SECTION = 'plugins."io.containerd.grpc.v1.cri".registry'
_SERVERS = {"docker.io": "registry-1.docker.io"}


def containerd_files(settings: str, registries: Sequence[Registry]) -> tuple[File, ...]:
    """The first file is containerd's configuration, which begins with `settings`."""
    by_name = {registry.name: registry for registry in sorted(registries, key=lambda registry: registry.name)}
    if registries:
        settings += f"\n[{_SECTION}]\n  config_path = {_quoted(CONFIG_PATH)}\n"
    # hosts.toml has no place for a login, and a header there would not reach a registry's token service.
    logins = "".join(
        f"\n[{_SECTION}.configs.{_quoted(_SERVERS.get(name, name))}.auth]\n"
        f"  username = {_quoted(registry.username)}\n  password = {_quoted(registry.password)}\n"
        for name, registry in by_name.items()
        if registry.username and registry.password
    )
    # A file with logins has its own name, or the plan that removes the last login would show it in a diff.
    path = paths.config(CONTAINERD, "config-with-logins.toml" if logins else "config.toml")
    config = File(path, settings + logins, secret=bool(logins))
    return config, *(file for registry in by_name.values() for file in _files(registry, by_name))


def _files(registry: Registry, by_name: Mapping[str, Registry]) -> Iterator[File]:
    """They need no restart, since containerd reads them at every pull."""
    folder = _folder(registry)
    yield File(f"{CONFIG_PATH}/{registry.name}", folder, is_link=True, effect=Effect.NONE)
    yield File(f"{folder}/hosts.toml", _hosts(registry, by_name), effect=Effect.NONE)
    for name, text in (("ca.crt", registry.ca), ("client.crt", registry.cert), ("client.key", registry.key)):
        if text:
            yield File(f"{folder}/{name}", text, secret=name == "client.key", effect=Effect.NONE)


def _hosts(registry: Registry, by_name: Mapping[str, Registry]) -> str:
    def settings(mirror: str) -> str:
        url = urlsplit(mirror)
        # Harbor's and Artifactory's paths go on after the /v2 that containerd would append.
        is_whole = "override_path = true\n" * ("/v2/" in url.path)
        return f'capabilities = ["pull", "resolve"]\n{is_whole}{_tls(by_name.get(url.netloc))}'

    mirrors = list(registry.mirrors)
    if registry.fallback:
        text = _tls(registry)
    else:
        last = mirrors.pop()
        text = f"server = {_quoted(last)}\n{settings(last)}"
    # containerd 1.7 ignores a file without this table.
    return f"{text}\n[host]\n" + "".join(f"\n[host.{_quoted(mirror)}]\n{settings(mirror)}" for mirror in mirrors)


def _tls(registry: Registry | None) -> str:
    if registry is None:
        return ""
    ca, cert, key = (_quoted(f"{_folder(registry)}/{name}") for name in ("ca.crt", "client.crt", "client.key"))
    return f"ca = {ca}\n" * bool(registry.ca) + f"client = [[{cert}, {key}]]\n" * bool(registry.cert)


def _folder(registry: Registry) -> str:
    return paths.config(CONTAINERD, f"registries/{registry.name}")


def _quoted(text: str) -> str:
    """A JSON string is also a TOML string, unless it has escaped surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)
