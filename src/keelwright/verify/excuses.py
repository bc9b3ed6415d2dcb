"""Decides from the checks before a change whether it may start, and which failures existed before it."""

import re
from collections.abc import Collection, Iterable, Iterator

from keelwright.errors import Code, RefusedError
from keelwright.model.reports.results import Check, Verdict

# A change to a cluster that fails these can cost data, so no failure of theirs is ever excused.
_VITAL = ("etcd", "api")
_NO_HOST = "*"
_REPAIR_FIRST = "Repair the cluster first: `keelwright apply` with the file as it was last applied does that."


def hosts_named_in(message: str, hosts: Collection[str]) -> tuple[str, ...]:
    words = {word.rstrip(".") for word in re.findall(r"[-.a-z0-9]+", message)}
    return tuple(sorted(words.intersection(hosts)))


def excuses_from(checks: Iterable[Check]) -> tuple[str, ...]:
    """List the existing failures as CHECK@HOST. Older records hold bare names, which match no failure."""
    return tuple(key for check in checks if check.name not in _VITAL for key in _failures(check))


def unexcused(checks: Iterable[Check], excuses: Collection[str]) -> Verdict:
    return Verdict.of(check for check in checks if not set(_failures(check)).issubset(excuses))


def require_healthy_etcd(checks: Iterable[Check]) -> None:
    vital = Verdict.of(check for check in checks if check.name in _VITAL)
    if not vital.passed:
        raise RefusedError(
            f"No change is started while etcd or the API fails its check:\n{vital.failures}",
            _REPAIR_FIRST,
            code=Code.UNHEALTHY,
        )


def require_judgeable(checks: Collection[Check], probed: int) -> None:
    """One bad node must not hold up every change, so it takes most of the `probed` ones."""
    if unchecked := [check.name for check in checks if 2 * len(check.skipped_on) > probed]:
        raise RefusedError(
            f"The change could not be judged, since {', '.join(unchecked)} cannot be checked on most nodes:\n"
            + Verdict.of(checks).failures,
            f"{_REPAIR_FIRST} If this very change is the repair, set `verify.allowSkipped: true` with it.",
            code=Code.CANNOT_VERIFY,
        )


def _failures(check: Check) -> Iterator[str]:
    if check.outcome == "failed":
        yield from (f"{check.name}@{host}" for host in check.failed_on or (_NO_HOST,))
