"""The scripts of `patch`. hostscripts/patch/control.sh explains how they work together."""

from collections.abc import Mapping

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.render.outbound import proxy_exports

UNIT = "keelwright-patch"
# On the state disk, so that a result outlives a reboot and a reset takes it away.
RESULTS = f"{paths.STATE}/patch"
LOG = f"{RESULTS}/log"
_SCRATCH = f"/run/{UNIT}"
# unattended-upgrades may have a month of updates to install.
_LOCK_SECONDS = 1800

STATE_FUNCTIONS = hostscripts.call("patch/read-state.sh", PATCH_UNIT=UNIT, RESULTS=RESULTS)
_FUNCTIONS = STATE_FUNCTIONS + hostscripts.call("patch/write-state.sh", "patch/control.sh", SCRATCH=_SCRATCH)
REPORT_SCRIPT = f"{_FUNCTIONS}report\n"


def start_script(token: str, manager: str | None, command: str | None, proxy: Mapping[str, str]) -> str:
    """It may hold secrets, and needs the functions of steps/common.sh."""
    patch = proxy_exports(proxy) + hostscripts.call(
        *("patch/write-state.sh", "patch/reboot-reason.sh", "patch/run.sh"),
        LOCK_SECONDS=_LOCK_SECONDS,
        MANAGER=manager or "",
        RESULTS=RESULTS,
        ROOT="",
        SCRATCH=_SCRATCH,
        TOKEN=token,
    )
    return f"{_FUNCTIONS}{hostscripts.settings(TOKEN=token, PATCH_SCRIPT=patch, USERS_COMMAND=command or '')}start\n"


def follow_script(seconds: int) -> str:
    return f"{_FUNCTIONS}follow {seconds}\n"
