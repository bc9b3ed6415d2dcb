"""Installs OS packages with apt or dnf, from the host's repositories or from a bundle."""

import shlex
from collections.abc import Collection
from dataclasses import replace

from keelwright import hostscripts
from keelwright.artifacts.sources.os_packages import LISTING, file_of
from keelwright.bundle.index import Key
from keelwright.errors import Code, KeelwrightError, UnreachableError
from keelwright.execute.context import Context, handler
from keelwright.execute.host.uploads import bundle_readers
from keelwright.execute.scripts import command, step_script
from keelwright.model import paths, steps
from keelwright.model.catalog.os_packages import TRIED
from keelwright.model.reports.events import Note
from keelwright.model.secret_patterns import without_patterns
from keelwright.model.state.kernel import ASKED_PACKAGES

_SECONDS_TO_INSTALL = 1800
OFFERED_PACKAGES = f"{paths.BINARIES}/.packages"
_ONLY_WHAT_IS_OFFERED = " ".join(
    f"-o {setting}"
    for setting in (
        f"Dir::Etc::SourceList={OFFERED_PACKAGES}/sources.list",
        f"Dir::Etc::SourceParts={OFFERED_PACKAGES}/no-more-sources",
        # apt deletes the lists of sources that it is not given, so it gets a folder of its own.
        f"Dir::State::Lists={OFFERED_PACKAGES}/lists",
        "Dir::Cache::pkgcache=",
        "Dir::Cache::srcpkgcache=",
        "APT::Default-Release=",
        "Acquire::Languages=none",
    )
)


@handler
async def install_packages(context: Context, step: steps.InstallPackages) -> None:
    if step.packages:
        await _install(context, step)
    for package in step.optional:
        try:
            await _install(context, replace(step, packages=(package,)))
        except UnreachableError:
            raise
        except KeelwrightError as error:
            context.emit(Note(f"{step.host} continues without {package}. {error.message}"))
        script = f"rm -rf {OFFERED_PACKAGES}; mkdir -p {TRIED}; : >{TRIED}/{shlex.quote(package)}"
        await context.change(step.host, script, f"record that {package} was tried")
    if step.wanted:
        await _install_wanted(context, step)


async def _install_wanted(context: Context, step: steps.InstallPackages) -> None:
    """Always from the host's own repositories: a bundle cannot know a vendor's, or another distribution's."""
    activity = "install the packages that the file names"
    try:
        await context.change(step.host, _wanted_script(step), activity, timeout=_SECONDS_TO_INSTALL)
    except UnreachableError:
        raise
    except KeelwrightError as error:
        remedy = f"Correct the name under `packages`, or give {step.host} a repository that has the package."
        raise _failure(error, step, remedy) from error


def _wanted_script(step: steps.InstallPackages) -> str:
    # Otherwise apt takes an unknown name with a dot or a plus for a pattern, and installs whatever matches.
    install = _script("install_wanted", f"with_{step.manager}", *step.wanted, options="-o APT::Cmd::Pattern-Only=true")
    return step.proxy_exports + hostscripts.call("observe/installed.sh") + install


async def _install(context: Context, step: steps.InstallPackages) -> None:
    options = await offer_packages(context, step.host, step.distribution, step.architecture, step.packages)
    script = step.proxy_exports + _script("logged", f"with_{step.manager}", *step.packages, options=options)
    try:
        await context.change(step.host, script, f"install {', '.join(step.packages)}", timeout=_SECONDS_TO_INSTALL)
    except UnreachableError:
        raise
    except KeelwrightError as error:
        remedy = "Give the host a mirror that it reaches, use a bundle, or install these packages yourself."
        raise _failure(error, step, remedy) from error


def _failure(error: KeelwrightError, step: steps.InstallPackages, remedy: str) -> KeelwrightError:
    if step.proxy_exports:
        remedy += " If the proxy cannot reach the mirror, add its name to `httpProxy.noProxy`."
    return KeelwrightError(without_patterns(error.message), remedy, code=Code.PACKAGES)


async def offer_packages(
    context: Context, host: str, distribution: str, architecture: str, packages: Collection[str]
) -> str | None:
    """Uploads the bundle's packages that apt needs to install these. Returns the options that point apt at them.

    Returns None if the run has no bundle, or one without packages.
    """
    bundle = context.bundle
    if bundle is None or not (await bundle.index(bundle_readers(context))).distributions:
        return None
    shell, enter = context.fleet.shell(host), f"umask 022; cd {OFFERED_PACKAGES}"
    await context.change(host, _script("empty_repository"), "make room for packages")
    listing = {LISTING: Key.of_listing(distribution, architecture)}
    await bundle.put(shell, listing, "receive the list of packages", before=enter)
    simulation = _script("simulate_install", *packages, options=_ONLY_WHAT_IS_OFFERED)
    lines = (await shell.run(simulation, f"find what {', '.join(packages)} need")).splitlines()
    missing = [line.split()[1].partition(":")[0] for line in lines if line.startswith("Inst ")]
    if files := {file_of(name): Key.of_package(name, distribution, architecture) for name in missing}:
        await bundle.put(shell, files, f"receive {len(files)} packages", before=enter)
    return _ONLY_WHAT_IS_OFFERED


def _script(*words: str, options: str | None = None) -> str:
    log = f"{paths.RUN}/packages.log"
    return step_script(
        "packages.sh", OFFERED=OFFERED_PACKAGES, LOG=log, ASKED_PACKAGES=ASKED_PACKAGES, APT_OPTIONS=options or ""
    ) + command(*words)
