"""Installing the system's packages, with the system's own program."""

import shlex
from dataclasses import replace

from keelwright.errors import Code, KeelwrightError, UnreachableError
from keelwright.execute.context import Context
from keelwright.execute.host.uploads import OFFERED_PACKAGES, offer_packages
from keelwright.model import paths, steps
from keelwright.model.catalog.os_packages import TRIED
from keelwright.model.reports.events import Note

_SECONDS_TO_INSTALL = 1800
_LOG = f"{paths.RUN}/packages.log"
# Debian starts what it installs. Keelwright runs these two from units of its own.
_SERVERS = ("haproxy", "keepalived")


async def install_packages(context: Context, step: steps.InstallPackages) -> None:
    if step.packages:
        await _install(context, step)
    for package in step.optional:
        try:
            await _install(context, replace(step, packages=(package,)))
        except UnreachableError:
            raise
        except KeelwrightError as error:
            context.emit(Note(f"{step.host} goes on without {package}. {error.message}"))
        script = f"rm -rf {OFFERED_PACKAGES}; mkdir -p {TRIED}; : >{TRIED}/{shlex.quote(package)}"
        await context.change(step.host, script, f"note that {package} was tried")


async def _install(context: Context, step: steps.InstallPackages) -> None:
    only_from = await offer_packages(context, step.host, step.distribution, step.architecture, step.packages)
    commands = _with_dnf(step) if step.manager == "dnf" else _with_apt(step, only_from)
    # Its output goes to a file, so that a lost connection does not end it half way.
    script = f"""\
umask 022
({commands}) >{_LOG} 2>&1 </dev/null || {{ grep -iE '^(E|W): |error|no match' {_LOG} >&2 || tail {_LOG} >&2; exit 1; }}
rm -rf {OFFERED_PACKAGES}
"""
    try:
        await context.change(step.host, script, f"install {', '.join(step.packages)}", timeout=_SECONDS_TO_INSTALL)
    except UnreachableError:
        raise
    except KeelwrightError as error:
        remedy = "Give the host a mirror that it reaches, use a bundle, or install these packages yourself."
        raise KeelwrightError(error.message, remedy, code=Code.PACKAGES) from error


def _with_apt(step: steps.InstallPackages, only_from: str | None) -> str:
    apt = f"apt-get -q -y -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 -o Acquire::Retries=3 {only_from or ''}"
    servers = [name for name in _SERVERS if name in step.packages]
    return f"""\
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
dpkg --configure --pending || true
# One source that is down must not stop us. A package that cannot be had does.
{apt} update || true
{apt} install --no-install-recommends --no-remove {shlex.join(step.packages)} || exit
for name in {" ".join(servers)}; do [ -e {paths.manifest("$name")} ] || systemctl disable --now $name; done
"""


def _with_dnf(step: steps.InstallPackages) -> str:
    return f"dnf -q -y install --setopt=install_weak_deps=False {shlex.join(step.packages)}\n"
