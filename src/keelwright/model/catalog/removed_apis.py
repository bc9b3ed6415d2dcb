"""The APIs that an upgrade removes, and which of them clients still use."""

import re

from keelwright.model.catalog.versions import REMOVED_APIS, RemovedApi, Series, Version

_SAMPLE = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} (\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_KNOWN_REMOVALS = {api[:3]: api.release for api in REMOVED_APIS}


def removed_apis_in_use(metrics: str, target: Series | Version | str) -> tuple[RemovedApi, ...]:
    """From the text of `/metrics`, or of several joined: a server knows only its own requests since its start."""
    in_use = set()
    for written, value in _SAMPLE.findall(metrics):
        labels = dict(_LABEL.findall(written))
        api = (labels.get("group", ""), labels.get("version", ""), labels.get("resource", ""))
        # An alpha API may go sooner than the server that serves it has announced.
        releases = [_KNOWN_REMOVALS[api]] if api in _KNOWN_REMOVALS else []
        if re.fullmatch(r"[0-9]+\.[0-9]+", announced := labels.get("removed_release", "")):
            releases.append(_series(announced))
        if value != "0" and releases and min(releases) <= _series(target):
            in_use.add(RemovedApi(*api, min(releases)))
    return tuple(sorted(in_use))


def _series(version: Series | Version | str) -> Series:
    major, minor, *_ = map(int, version.split(".")) if isinstance(version, str) else version
    return major, minor
