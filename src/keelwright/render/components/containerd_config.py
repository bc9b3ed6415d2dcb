"""containerd's config.toml. It has version 2, which 1.7 reads and 2.x converts as it starts."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w

from keelwright.model import paths
from keelwright.model.catalog.artifacts import PAUSE_IMAGE
from keelwright.model.mappings import merged
from keelwright.model.services import CONTAINERD, File
from keelwright.model.spec.company import Registry
from keelwright.model.spec.containerd import RUNC, RUNC_TYPE, Containerd, Runtime
from keelwright.model.state.snapshot import Facts
from keelwright.render.components import registries

CRI = "io.containerd.grpc.v1.cri"
# Where other pod networks install their plugins.
CNI_PLUGINS = "/opt/cni/bin"
_RECENT = deque[tuple[tuple[Containerd, Mapping[str, Any], bool], str]](maxlen=4)


def config_file(settings: Containerd, listed: Sequence[Registry], facts: Facts) -> File:
    registry = registries.cri_settings(listed)
    has_logins = "configs" in registry
    text = _unset(registry, facts) if settings.is_unset else _as_toml(settings, registry, facts)
    # A file with logins has its own name, or the plan that removes the last login would show it in a diff.
    path = paths.config(CONTAINERD, "config-with-logins.toml" if has_logins else "config.toml")
    return File(path, text, secret=has_logins)


def _as_toml(settings: Containerd, registry: Mapping[str, Any], facts: Facts) -> str:
    """Hosts that have no settings of their own share one object, and so one text."""
    inputs = settings, registry, facts.may_lower_oom_score
    for known, text in tuple(_RECENT):
        if known[0] is settings and known == inputs:
            return text
    _RECENT.append((inputs, text := tomli_w.dumps(_document(settings, registry, facts))))
    return text


def _document(settings: Containerd, registry: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    handlers = {RUNC: Runtime(), **settings.handlers}
    cri = {
        "sandbox_image": PAUSE_IMAGE,
        "restrict_oom_score_adj": not facts.may_lower_oom_score,
        "enable_cdi": settings.cdi is not False,
        "cni": {"bin_dir": CNI_PLUGINS},
        "containerd": {
            "default_runtime_name": settings.default_runtime or RUNC,
            "runtimes": {name: _handler(each) for name, each in handlers.items()},
        },
        "registry": registry or None,
    }
    ours = {
        "version": 2,
        "root": settings.root,
        # Without this, containerd only logs that it rejects the CRI settings, and runs on without serving the kubelet.
        "required_plugins": [CRI],
        # A starting containerd kills the containers of a shim that does not answer in time.
        # The default of 5 s is short on a busy host.
        "timeouts": {"io.containerd.timeout.shim.load": "30s"},
        "plugins": {CRI: cri},
    }
    return _tidy(merged(ours, settings.config))


def _handler(runtime: Runtime) -> dict[str, Any]:
    for_runc = {"SystemdCgroup": True, "BinaryName": runtime.binary} if runtime.shim_type == RUNC_TYPE else {}
    options = merged(for_runc, runtime.options)
    ours = {"runtime_type": runtime.shim_type, "runtime_path": runtime.shim, "options": options or None}
    return merged(ours, runtime.config)


def _tidy(table: Mapping[str, Any]) -> dict[str, Any]:
    """Without nulls, and sorted, so that another order in the cluster file restarts nothing."""
    present = ((key, value) for key, value in sorted(table.items()) if value is not None)
    return {key: _tidy(value) if isinstance(value, Mapping) else value for key, value in present}


def _unset(registry: Mapping[str, Any], facts: Facts) -> str:
    """Byte for byte what the nodes of an older cluster have, since any other text would restart their containerd."""
    text = f"""\
version = 2

# A starting containerd kills the containers of a shim that does not answer in time, and 5 s is short on a busy host.
[timeouts]
  "io.containerd.timeout.shim.load" = "30s"

[plugins."{CRI}"]
  sandbox_image = "{PAUSE_IMAGE}"
  restrict_oom_score_adj = {"false" if facts.may_lower_oom_score else "true"}

[plugins."{CRI}".cni]
  bin_dir = "{CNI_PLUGINS}"

[plugins."{CRI}".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."{CRI}".containerd.runtimes.runc.options]
  SystemdCgroup = true
"""
    if registry:
        text += f'\n[plugins."{CRI}".registry]\n  config_path = "{registry["config_path"]}"\n'
    for server, login in registry.get("configs", {}).items():
        text += f'\n[plugins."{CRI}".registry.configs.{registries.quoted(server)}.auth]\n'
        text += "".join(f"  {key} = {registries.quoted(value)}\n" for key, value in login["auth"].items())
    return text
