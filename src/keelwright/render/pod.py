"""A component as the manifest of a static pod."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from keelwright.model import paths
from keelwright.model.catalog.artifacts import IMAGE_BINARIES
from keelwright.model.services import File
from keelwright.model.state.kube import KubeObject
from keelwright.render.component import Component, HttpProbe, Probe, json_file
from keelwright.render.lifecycle import ENVIRONMENT_MARK, PROGRAM_VARIABLE, UID_MARK

# In every manifest of ours, so that a stray copy of one can be found.
MARK = "keelwright.local/component"
_SYSTEM_TRUST = ("/etc/pki", "/etc/ssl/certs")
_NODE_CRITICAL = 2_000_001_000


def pod_file(component: Component) -> File:
    binary, mounts = component.artifacts[0], list(_mounts(component))
    env = {PROGRAM_VARIABLE: f"{paths.unpacked(binary)}/{binary.name}", **component.settings.env}
    # A kubelet's probe has no `unless`, so it leaves such a component to the watchdog for ten minutes.
    is_conditional = isinstance(component.liveness, HttpProbe) and component.liveness.unless
    container = {
        "name": component.name,
        "image": component.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [f"{IMAGE_BINARIES}/{binary.name}", *map(_literal, component.command[1:])],
        "env": [ENVIRONMENT_MARK, *({"name": name, "value": _literal(text)} for name, text in sorted(env.items()))],
        "resources": {"requests": {"cpu": f"{component.millicores}m"}},
        "startupProbe": _probe(component.liveness, period=2, failures=150),
        "livenessProbe": _probe(component.liveness, period=10, failures=60 if is_conditional else 8),
        "readinessProbe": _probe(component.readiness, period=2, failures=3),
        "volumeMounts": [{"name": f"path{number}", **mount} for number, (_, mount) in enumerate(mounts)],
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": component.name,
            "namespace": "kube-system",
            "uid": UID_MARK,
            "labels": {"component": component.name, "tier": "control-plane", MARK: component.name},
        },
        "spec": {
            "containers": [container],
            "hostNetwork": True,
            "priority": _NODE_CRITICAL,
            "priorityClassName": "system-node-critical",
            "restartPolicy": "Never",
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": f"path{number}", "hostPath": source} for number, (source, _) in enumerate(mounts)],
        },
    }
    return json_file(paths.config(component.name, "pod.json"), pod, secret=bool(component.settings.env))


def _literal(text: str) -> str:
    return text.replace("$", "$$")


def _probe(probe: Probe, *, period: int, failures: int) -> KubeObject:
    assert isinstance(probe, HttpProbe)
    url = urlsplit(probe.url)
    path = f"{url.path}?{url.query}" if url.query else url.path
    request = {"scheme": url.scheme.upper(), "host": url.hostname, "port": url.port, "path": path}
    return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures}


def _mounts(component: Component) -> Iterator[tuple[KubeObject, KubeObject]]:
    """Our files are mounted by folder, since a bind mount of a file does not follow a rename over it."""
    ours = [file.path for file in component.files] + [leaf.key_path for leaf in component.leaves]
    folders = {path.rpartition("/")[0] for path in ours}
    folders = {each for each in folders if not any(each.startswith(f"{other}/") for other in folders)}
    by_target = {folder: ({"path": folder, "type": "Directory"}, True) for folder in folders}
    by_target |= {folder: ({"path": folder, "type": "DirectoryOrCreate"}, True) for folder in _SYSTEM_TRUST}
    by_target |= {folder: ({"path": folder, "type": "Directory"}, False) for folder in component.writes}
    by_target |= {file.path: ({"path": file.path, "type": "File"}, True) for file in component.settings.files}
    for volume in component.settings.volumes:
        by_target[volume.mount_path or volume.host_path] = {"path": volume.host_path}, volume.read_only
    for target, (source, is_read_only) in sorted(by_target.items()):
        yield source, {"mountPath": target, "readOnly": is_read_only}
