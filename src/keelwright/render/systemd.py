"""A component as a systemd unit, with the probes and the watchdog that systemd itself lacks."""

import shlex
from collections.abc import Iterator
from functools import lru_cache

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.secret_patterns import without_patterns
from keelwright.model.services import POD_COMPONENTS, Effect, File
from keelwright.render import lifecycle
from keelwright.render.component import Component, HttpProbe, Probe, host_script, unit_file
from keelwright.render.pod import pod_file

_WATCHDOG = "keelwright-watchdog@"
_LIVENESS_TIMEOUT, _READINESS_TIMEOUT = 5, 3
_CURL = "curl -qfsS --noproxy '*' -m"
# How the line begins in a probe's file, if its readiness probe is one HTTP request.
CURL_READINESS = f"ready) exec {_CURL} {_READINESS_TIMEOUT}"
_ESCAPES = {code: f"\\x{code:02x}" for code in range(ord(" "))}
_ESCAPES |= {ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("$"): "$$"}

FINGERPRINT_FUNCTION = host_script("files/fingerprints.sh")
_WATCHDOG_SCRIPT = File(
    f"{paths.CONFIG}/watchdog",
    host_script("files/watchdog.sh", PID_FUNCTIONS=lifecycle.PID_FUNCTIONS),
    effect=Effect.NONE,
)
_NOTE_LOADED = File(
    f"{paths.CONFIG}/note-loaded",
    host_script("files/note-loaded.sh", FINGERPRINTS=FINGERPRINT_FUNCTION),
    effect=Effect.NONE,
)
_WATCHDOG_UNIT = File(
    f"{paths.UNITS}/{_WATCHDOG}.service",
    f"""\
[Unit]
Description=Liveness probe of %i
BindsTo=%i.service
After=%i.service
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {_WATCHDOG_SCRIPT.path} %i
Restart=always
RestartSec=1
# A probe that is starved would fail a component that is well.
Slice=system.slice
CPUWeight=500
""",
    mode=0o644,
    effect=Effect.NONE,
)
_NEEDRESTART = File(
    "/etc/needrestart/conf.d/keelwright.conf", hostscripts.script("needrestart.conf"), mode=0o644, effect=Effect.NONE
)


@lru_cache(maxsize=1024)
def quote(word: str) -> str:
    """One word of an Exec line, in which nothing is expanded."""
    escaped = word.translate(_ESCAPES)
    return word if escaped == word and shlex.quote(word) == word else f'"{escaped}"'


def environment_line(name: str, value: str) -> str:
    escaped = "".join(f"\\{letter}" if letter in '\\"$`' else letter for letter in value)
    return f'{name}="{escaped}"\n'


def unit_files(component: Component) -> Iterator[File]:
    yield _probe_file(component.name, component.liveness, component.readiness)
    if not component.command:
        return
    yield unit_file(f"{component.name}.service", component.description, _unit(component))
    yield from (_NOTE_LOADED, _WATCHDOG_SCRIPT, _WATCHDOG_UNIT, _NEEDRESTART)
    if component.name in POD_COMPONENTS:
        yield lifecycle.SCRIPT
    if component.image:
        yield pod_file(component)
        return
    if flags := _secret_flags(component):
        lines = "".join(environment_line(variable, word) for word, variable in flags.items())
        yield File(paths.config(component.name, "flags"), lines, secret=True)
    if environment := component.settings.env:
        lines = "".join(environment_line(name, environment[name]) for name in sorted(environment))
        yield File(paths.config(component.name, "environment"), lines, secret=True)


@lru_cache(maxsize=256)
def _probe_file(name: str, liveness: Probe, readiness: Probe) -> File:
    live, ready = probe_command(liveness), probe_command(readiness, _READINESS_TIMEOUT)
    return File(paths.probe(name), host_script("files/probe.sh", LIVENESS=live, READINESS=ready), effect=Effect.NONE)


def _secret_flags(component: Component) -> dict[str, str]:
    """Maps each flag that holds a secret to a variable, since any user can read a unit with `systemctl show`."""
    own = tuple(f"--{name}=" for name in component.settings.extra_args)
    words = (word for word in component.command if word.startswith(own) and without_patterns(word) != word)
    return {word: f"KEELWRIGHT_FLAG_{number}" for number, word in enumerate(words)}


def _unit(component: Component) -> str:
    name = component.name
    note_loaded = f"/bin/sh {_NOTE_LOADED.path} {name}"
    own = dict(component.unit)
    usual = {"Type": "exec", "Restart": "always", "RestartSec": "1", "LimitNOFILE": "1048576"}
    lines = [(key, value) for key, value in usual.items() if key not in own] + list(component.unit)
    lines.append(("ExecStartPre", f"-{note_loaded}"))
    lines += [("ExecStart", _lifecycle("run", name, *component.writes))] if component.image else _as_process(component)
    if name in POD_COMPONENTS:
        # Both runtimes get these, since in a conversion the new unit stops the old runtime's process.
        lines.append(("ExecStop", _lifecycle("stop", name, *filter(None, [component.stop_script]))))
        lines.append(("ExecStopPost", _lifecycle("end", name)))
    if "ExecReload" in own:
        lines.append(("ExecReload", f"-{note_loaded}"))
    service = "".join(f"{key}={value}\n" for key, value in lines)
    condition = f"ConditionPathExists=!{component.unless_exists}\n" if component.unless_exists else ""
    return f"""\
Wants=network-online.target {_WATCHDOG}{name}.service
After={" ".join(("network-online.target", *(f"{other}.service" for other in component.after)))}
RequiresMountsFor={" ".join((paths.STATE, *component.mounts))}
{condition}\
StartLimitIntervalSec=0

[Service]
{service}
[Install]
WantedBy=multi-user.target
"""


def _lifecycle(*words: str) -> str:
    return " ".join(("/bin/sh", lifecycle.SCRIPT.path, *words))


def _as_process(component: Component) -> Iterator[tuple[str, str]]:
    if component.settings.env:
        yield "EnvironmentFile", paths.config(component.name, "environment")
    for volume in component.settings.volumes:
        if volume.mount_path not in (None, volume.host_path):
            yield "BindReadOnlyPaths" if volume.read_only else "BindPaths", f"{volume.host_path}:{volume.mount_path}"
    if flags := _secret_flags(component):
        yield "EnvironmentFile", paths.config(component.name, "flags")
    words = (f"${{{flags[word]}}}" if word in flags else quote(word) for word in component.command)
    yield "ExecStart", " \\\n  ".join(words)


def probe_command(probe: Probe, timeout: int = _LIVENESS_TIMEOUT) -> str:
    if not isinstance(probe, HttpProbe):
        # It starts several processes, which is slow on a busy host.
        return f"timeout {2 * timeout} sh -c {shlex.quote(probe.command)}"
    options = ["--cacert", probe.ca] if probe.ca else []
    options += ["--unix-socket", probe.socket] if probe.socket else []
    command = f"{_CURL} {timeout} {shlex.join([*options, probe.url])}"
    return f"sh -c {shlex.quote(f'{command} || {probe.unless}')}" if probe.unless else command
