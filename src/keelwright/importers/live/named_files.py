"""The files that a component's flags name, and those that they name in turn, as entries of `files`.

kubeadm's folder of certificates goes with the takeover, and a new node has none of these files.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from keelwright.config.checks.components import RESERVED_FOLDERS
from keelwright.importers.live.manifests import flags_in, load_mapping, pods_of, unit_as_pod
from keelwright.model import paths
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET, SCHEDULER
from keelwright.model.state.kubeadm import KubeadmHost

# In a kubeconfig, and in the configurations of admission, authorization, egress and the scheduler.
_KEYS_OF_PATHS = {
    *("certificate-authority", "client-certificate", "client-key", "tokenFile"),
    *("kubeConfigFile", "kubeconfig", "caBundle", "clientCert", "clientKey", "caFile", "certFile", "keyFile"),
}
# A value such as `a.crt,a.key:name` holds several.
_PATH_IN_A_VALUE = re.compile(r"(?:^|(?<=,))/[^,:]+")
_LOG_FLAG = re.compile("audit-log-path|log.*")
_KUBEADMS_KUBECONFIG = re.compile(r"/etc/kubernetes/(scheduler|controller-manager|admin|super-admin|kubelet)\.conf")
# Keelwright has these under the same names, and renews them.
_RENEWED = re.compile(
    r"(ca|apiserver|apiserver-kubelet-client|front-proxy-client)\.(crt|key)|front-proxy-ca\.crt|sa\.(pub|key)"
)
_CONTROL_PLANE = (API_SERVER, CONTROLLER_MANAGER, SCHEDULER)


def unread_files(host: KubeadmHost) -> set[tuple[str, str]]:
    """Each component and path that is named in what has been read so far, and is itself not read yet."""
    pods = pods_of("", host, []) | ({ETCD: unit_as_pod(host.etcd_unit)} if host.etcd_unit else {})
    flags = {name: pod.flags for name, pod in pods.items()} | {KUBELET: flags_in(host.kubelet_command[1:])}
    wanted = set()
    for component, own in flags.items():
        values = [value for name, each in own.items() if not _LOG_FLAG.fullmatch(name) for value in each]
        values += (
            (each for each in pods[component].environment.values() if host.in_pki(each)) if component in pods else ()
        )
        texts = host.named_files.get(component, {})
        named = {path for value in values for path in _PATH_IN_A_VALUE.findall(value)}
        named |= {target for path, text in texts.items() for _, _, target in _references(load_mapping(text), path)}
        wanted |= {(component, path) for path in named - texts.keys() if not _KUBEADMS_KUBECONFIG.fullmatch(path)}
    return wanted


@dataclass
class NamedFiles:
    """Collects those of one component on one host."""

    name: str
    host: KubeadmHost
    component: str
    obstacles: list[str]
    # By the path that the component will read.
    contents: dict[str, str] = field(default_factory=dict)

    @property
    def _texts(self) -> Mapping[str, str]:
        return self.host.named_files.get(self.component, {})

    def in_value(self, value: str) -> str:
        """The value of a flag or a variable, with the paths that its files will have."""
        if value in self._texts:
            return self._carry(value, ())
        return _PATH_IN_A_VALUE.sub(lambda found: self._carry(found[0], ()), value)

    def _carry(self, path: str, named_by: tuple[str, ...]) -> str:
        in_pki = self.host.in_pki(path)
        if in_pki and _RENEWED.fullmatch(in_pki) and (self.component in _CONTROL_PLANE or in_pki == "ca.crt"):
            return f"{paths.PKI}/{in_pki}"
        if named_by and _KUBEADMS_KUBECONFIG.fullmatch(path):
            return self._kubeconfig(path, named_by[-1])
        if path in named_by or (original := self._texts.get(path)) is None:
            if in_pki:
                self.obstacles.append(
                    f"{self.name}: {named_by[-1] if named_by else f'its {self.component}'} names {path}, which is no "
                    "text file that can be carried over. Move it out of that folder, which will be replaced."
                )
            return path
        document, text = load_mapping(original), original
        for holder, key, target in _references(document, path):
            holder[key] = self._carry(target, (*named_by, path))
        if document != load_mapping(original):
            text = json.dumps(document, indent=2, default=str) + "\n"
        # A file outside Kubernetes' own folder may be the system's, and a rollback needs kubeadm's as they were.
        is_reserved = any(path.startswith(f"{folder}/") for folder in RESERVED_FOLDERS)
        if in_pki or is_reserved or text != original or not path.startswith("/etc/kubernetes/"):
            path = f"/etc/kubernetes/adopted/{self.component}{path}"
        self.contents[path] = text
        return path

    def _kubeconfig(self, path: str, named_by: str) -> str:
        if path == f"/etc/kubernetes/{self.component.removeprefix('kube-')}.conf":
            return paths.config(self.component, "kubeconfig")
        self.obstacles.append(
            f"{self.name}: {named_by} names {path}, a kubeconfig of kubeadm's that new nodes will lack. "
            "Give it one of its own."
        )
        return path


def _references(value: object, path: str, within: str = "") -> Iterator[tuple[dict[str, Any], str, str]]:
    """In a document that was read from `path`: each mapping and key that name a file, and that file."""
    if isinstance(value, list):
        for item in value:
            yield from _references(item, path, within)
    elif isinstance(value, dict):
        for key, item in value.items():
            # Elsewhere, as among the conditions for anonymous requests, `path` is that of a URL.
            if not (key in _KEYS_OF_PATHS or (within, key) == ("plugins", "path")):
                yield from _references(item, path, key)
            elif isinstance(item, str) and item:
                yield value, key, posixpath.normpath(posixpath.join(posixpath.dirname(path), item))
