"""From an inventory's variables to `httpProxy`, `trust` and `registries`. A login becomes an environment variable."""

import re
from typing import Any

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.shared import Shared
from keelwright.importers.kubeadm.cluster import MIRROR_ADVICE
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value
from keelwright.model.spec import company
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import boolean, text
from keelwright.model.yaml_loader import Encrypted

_DOCKER_HUB = re.compile(r"(index|registry-1)\.docker\.io")


def put(outline: Outline, shared: Shared) -> None:
    _proxy(outline, shared)
    registries = _Registries(outline)
    for name, add in (
        ("containerd_registries_mirrors", registries.add_mirrors),
        ("containerd_registries", registries.add_mapping),
        ("containerd_insecure_registries", registries.add_mapping),
        ("docker_registry_mirrors", registries.add_docker_mirrors),
        ("containerd_registry_auth", registries.add_logins),
    ):
        if value := shared.find_on_any_node(name):
            add(value)
    outline.put("registries", [{"name": name, **entry} for name, entry in registries.entries.items() if entry])
    for name in variables.DOWNLOAD_SITES:
        if value := shared.find(name):
            value.leave_out(MIRROR_ADVICE)


def _from_environment(outline: Outline, value: Value, name: str) -> dict[str, str]:
    value.ignore()
    variable = "CLUSTER_" + re.sub(r"[^A-Z0-9]+", "_", name.upper())
    outline.findings.assumed.append(f"{value} is not copied. The environment variable {variable} holds it.")
    return {"env": variable}


def _proxy(outline: Outline, shared: Shared) -> None:
    for scheme in ("http", "https"):
        if not (value := shared.find_on_any_node(f"{scheme}_proxy")):
            continue
        if isinstance(value.node.value, Encrypted) or "@" in str(value.node.value):
            outline.put(f"httpProxy.{scheme}", _from_environment(outline, value, f"{scheme}_proxy"))
        else:
            outline.put(f"httpProxy.{scheme}", value.read(lambda each: company.proxy_url(_with_scheme(each, "http"))))
    if outline.get("httpProxy") is None:
        return
    names: list[str | None] = []
    for value in filter(None, map(shared.find_on_any_node, ("no_proxy", "additional_no_proxy"))):
        for item in value.items() if isinstance(value.node.value, list) else [value]:
            words = (word.strip() for word in (item.read(text) or "").split(","))
            names += (item.standing_for(word).read(company.exclusion) for word in words)
    outline.put("httpProxy.noProxy", list(dict.fromkeys(filter(None, names))))
    if path := shared.read("https_proxy_cert_file", values.local_path):
        outline.put("trust", [outline.local_file(path)])


def _with_scheme(value: object, scheme: str) -> str:
    return text(value) if "://" in text(value) else f"{scheme}://{text(value)}"


def _registry(value: object) -> str:
    return company.registry_name(_DOCKER_HUB.sub("docker.io", re.sub("^https?://", "", text(value)).rstrip("/")))


def _one_or_more(value: Value) -> list[Value]:
    return value.items() if isinstance(value.node.value, list) else [value]


class _Registries:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self.entries: dict[str, dict[str, Any]] = {}

    def add_mirrors(self, listed: Value) -> None:
        for item in listed.items():
            if not (name := item["prefix"].read(_registry)):
                continue
            for mirror in item["mirrors"].items():
                if url := self._add(name, mirror["host"]):
                    self._add_access(_registry(url.split("/")[2]), mirror)
            # containerd asks this server last, in place of the registry itself.
            if (server := self._add(name, item["server"])) and _registry(server.split("/")[2]) != name:
                self.entries[name]["fallback"] = False

    def add_mapping(self, mapping: Value) -> None:
        for key, urls in mapping.entries().items():
            if name := urls.standing_for(key).read(_registry):
                for url in _one_or_more(urls):
                    self._add(name, url)

    def add_docker_mirrors(self, listed: Value) -> None:
        for url in listed.items():
            self._add("docker.io", url)

    def add_logins(self, listed: Value) -> None:
        for item in listed.items():
            if not (name := item["registry"].read(_registry)):
                continue
            if item["username"].given and item["password"].given:
                for key in ("username", "password"):
                    self.entries.setdefault(name, {})[key] = _from_environment(
                        self._outline, item[key], f"{name}_{key}"
                    )
            else:
                item.leave_out("give its entry of `registries` a username and a password")

    def _add(self, name: str, written: Value) -> str | None:
        url = written.read(lambda each: company.mirror_url(_with_scheme(each, "https")))
        if url and _DOCKER_HUB.sub("docker.io", url) != f"https://{name}":
            mirrors = self.entries.setdefault(name, {}).setdefault("mirrors", [])
            mirrors += [] if url in mirrors else [url]
        return url

    def _add_access(self, server: str, mirror: Value) -> None:
        if mirror["skip_verify"].read(boolean):
            mirror["skip_verify"].leave_out(f"certificates are always checked. Give `registries` a `ca` for {server}")
        mirror["header"].leave_out(f"give `registries` a username and a password for {server}")
        files = {"ca": _one_or_more(mirror["ca"])[:1]}
        for pair in mirror["client"].items()[:1]:
            # One file may hold both.
            parts = [each for each in _one_or_more(pair) if each.given]
            files |= {"cert": parts[:1], "key": parts[-1:]}
        for field, named in files.items():
            if named and (path := named[0].read(values.local_path)):
                self.entries.setdefault(server, {})[field] = self._outline.local_file(path)
