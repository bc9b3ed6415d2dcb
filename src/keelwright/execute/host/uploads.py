"""Steps that bring programs, images and packages to hosts."""

import asyncio
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path

from keelwright.artifacts import Archive
from keelwright.artifacts.sources.os_packages import LISTING, file_of
from keelwright.bundle.index import Key
from keelwright.bundle.needs import keys_of_plan, takes_anything
from keelwright.bundle.opened import Bundle, ServedBundle, require_members
from keelwright.errors import Code, RefusedError
from keelwright.execute.context import Context
from keelwright.execute.host import relay
from keelwright.model import paths, steps
from keelwright.model.catalog.artifacts import EXTRA_IMAGE, Artifact, aliases_in, contents_of, images_in
from keelwright.model.shell import Shell
from keelwright.render.components.containerd import CTR, PINNED

_CHUNK = 1 << 20
_UNPACK = "zstd -dc --no-check | tar -xiBf - --blocking-factor 256"
_YIELD_THE_PROCESSOR = "renice -n 15 -p $$ >/dev/null 2>&1 || true\n"
_MOST_READERS = 3

# The caller of `offer_packages` removes it once apt is done.
OFFERED_PACKAGES = f"{paths.BINARIES}/.packages"
_ONLY_WHAT_IS_OFFERED = " ".join(
    f"-o {setting}"
    for setting in (
        f"Dir::Etc::SourceList={OFFERED_PACKAGES}/sources.list",
        f"Dir::Etc::SourceParts={OFFERED_PACKAGES}/no-more-sources",
        # apt deletes the lists of sources that it is not told of, so it gets a folder of its own.
        f"Dir::State::Lists={OFFERED_PACKAGES}/lists",
        "Dir::Cache::pkgcache=",
        "Dir::Cache::srcpkgcache=",
        "APT::Default-Release=",
        "Acquire::Languages=none",
    )
)


async def fetch_artifacts(context: Context, planned: Collection[steps.Step]) -> None:
    """Before any change, so that a version that is not to be had costs nothing."""
    if context.bundle:
        await _require_in_bundle(context, context.bundle, planned)
    uploads = [step for step in planned if isinstance(step, steps.Upload)]
    # A machine that is yet to be made is looked at by the next plan.
    present = set(context.reachable({step.host for step in uploads}))
    present -= {step.host for step in planned if isinstance(step, steps.CreateMachine)}
    wanted = list(
        {(step.artifact, step.architecture) for step in uploads if step.host in present or not context.bundle}
    )
    if not context.bundle:
        context.artifacts.require_verifiable(wanted)
    least = dict(zip(wanted, await asyncio.gather(*(_least_glibc(context, *each) for each in wanted)), strict=True))
    demands: dict[str, dict[Artifact, tuple[int, ...]]] = defaultdict(dict)
    for step in uploads:
        if step.host in present and (glibc := least[step.artifact, step.architecture]):
            demands[step.host][step.artifact] = glibc
    await require_glibc({context.fleet.shell(name): each for name, each in demands.items()})
    await context.relay.expect(_takers(context, uploads))


async def _least_glibc(context: Context, artifact: Artifact, architecture: str) -> tuple[int, ...] | None:
    if context.bundle is None:
        return (await context.artifacts.get(artifact, architecture)).needs.glibc
    glibc = (await context.bundle.member(Key.of_artifact(artifact, architecture))).glibc
    return tuple(map(int, glibc.split("."))) if glibc else None


async def _require_in_bundle(context: Context, bundle: Bundle, planned: Collection[steps.Step]) -> None:
    """A run that takes nothing from it does not look at it, so a bundle that is lost stops no such repair."""
    if takes_anything(planned):
        index = await bundle.index(_readers(context))
        record = context.sealed.record if context.sealed else None
        require_members(index, keys_of_plan(planned, record, index), bundle.place)


def _readers(context: Context) -> list[Shell]:
    """Only masters are believed about what a bundle holds: root on one has every key anyway."""
    names = sorted(name for name, host in context.fleet.hosts.items() if host.is_control_plane)
    return [context.fleet.shell(name) for name in context.reachable(names)[:_MOST_READERS]]


async def upload(context: Context, step: steps.Upload) -> None:
    shell, artifact, key = context.fleet.shell(step.host), step.artifact, _key_of(step)
    activity, enter = f"unpack {artifact}", f"{_beginning(context, artifact)}cd $incoming\n"
    archive = await (
        context.bundle.member(key) if context.bundle else context.artifacts.get(artifact, step.architecture)
    )
    unpack = _unpacker(context, artifact, contents_of(archive.artifact), archive.sha256)

    async def bring(holder: str | None) -> None:
        if holder:
            fetch = relay.fetching_script(holder, archive.sha256, archive.size)
            async with shell.converse(enter + fetch + unpack, f"take {artifact} from {holder}") as host:
                await host.finish()
        elif isinstance(archive, Archive):
            await _upload(shell, _receiver(context, archive), archive.path, activity)
        elif context.bundle:
            await context.bundle.put(shell, {"archive": key}, activity, before=enter, after=unpack)

    await context.relay.upload(key, step.host, bring)


def _key_of(step: steps.Upload) -> Key:
    return Key.of_artifact(step.artifact, step.architecture)


def _takers(context: Context, uploads: Iterable[steps.Upload]) -> dict[Hashable, set[str]]:
    """Of what hosts may pass on. The user's images may be private, and a served bundle spares the uplink itself."""
    takers: dict[Hashable, set[str]] = defaultdict(set)
    for step in () if isinstance(context.bundle, ServedBundle) else uploads:
        if step.artifact.name != EXTRA_IMAGE:
            takers[_key_of(step)].add(step.host)
    return takers


async def _upload(shell: Shell, script: str, path: Path, activity: str) -> None:
    async with shell.converse(script, activity) as host:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                await host.send(chunk)
        await host.finish()


def _receiver(context: Context, archive: Archive) -> str:
    """It unpacks while the archive comes, since the workstation packed that itself."""
    return f"""\
{_beginning(context, archive.artifact)}cd $incoming
mkfifo stream
sha256sum <stream >digest &
[ -e {relay.SERVING} ] && copy=archive || copy=
tee stream $copy | {{ cd files; {_UNPACK}; }}
wait
[ "$(cat digest)" = "{archive.sha256}  -" ] || {{ echo "it arrived with the wrong digest" >&2; exit 1; }}
{_ending(context, archive.artifact, archive.sha256)}"""


def _unpacker(context: Context, artifact: Artifact, contents: Iterable[str], sha256: str) -> str:
    """Others may have packed a bundle, so only the expected names are taken, and only as plain files."""
    names = shlex.join(contents)
    return f"""\
cd files
<../archive {_UNPACK} --no-same-owner --no-same-permissions {names}
for name in {names}; do [ -f $name ] && [ ! -L $name ] || {{ echo "$name is not a plain file" >&2; exit 1; }}; done
{_ending(context, artifact, sha256)}"""


def _beginning(context: Context, artifact: Artifact) -> str:
    parent = paths.unpacked(artifact).rpartition("/")[0]
    return f"""\
umask 022
{_YIELD_THE_PROCESSOR if context.may_have_clients else ""}\
# Another version of the same program may be arriving beside it.
rm -rf {parent}/.incoming.{artifact.version}+*
incoming={parent}/.incoming.{artifact.version}+$$
mkdir -p $incoming/files
trap 'rm -rf $incoming' EXIT
"""


def _ending(context: Context, artifact: Artifact, sha256: str) -> str:
    """Only the last rename is fenced, so that an upload that hangs keeps no later run waiting."""
    target = paths.unpacked(artifact)
    return f"""\
cd $incoming
{"" if artifact.name == EXTRA_IMAGE else relay.shelving_script(sha256)}\
cd files
stat -c '%n %s %Y %a' * >.unpacked
sync * .unpacked .
cd /
{context.lock.fenced(f"rm -rf {target}; mv -T $incoming/files {target}; sync {target.rpartition('/')[0]}")}
"""


async def offer_packages(
    context: Context, host: str, distribution: str, architecture: str, packages: Collection[str]
) -> str | None:
    """Puts on the host the bundle's packages that apt lacks to install these. Returns the options that lead apt there.

    None: the run has no bundle, or one that leaves packages to the hosts' own sources.
    """
    bundle = context.bundle
    if bundle is None or not (await bundle.index(_readers(context))).distributions:
        return None
    shell, listing = context.fleet.shell(host), {LISTING: Key.of_listing(distribution, architecture)}
    afresh = f"""\
umask 022
rm -rf {OFFERED_PACKAGES}
mkdir -p {OFFERED_PACKAGES}/lists/partial {OFFERED_PACKAGES}/no-more-sources
echo 'deb [trusted=yes] file:{OFFERED_PACKAGES} ./' >{OFFERED_PACKAGES}/sources.list
"""
    await context.change(host, afresh, "make room for packages")
    enter = f"umask 022; cd {OFFERED_PACKAGES}"
    await bundle.put(shell, listing, "take the list of packages", before=enter)
    asking = f"""\
umask 022
apt-get -qq {_ONLY_WHAT_IS_OFFERED} update >/dev/null
said=$(apt-get -q -s {_ONLY_WHAT_IS_OFFERED} install --no-install-recommends --no-remove {shlex.join(packages)} 2>&1) \\
  || {{ printf '%s\\n' "$said" >&2; exit 1; }}
printf '%s\\n' "$said"
"""
    lines = (await shell.run(asking, f"find what {', '.join(packages)} need")).splitlines()
    lacking = [line.split()[1].partition(":")[0] for line in lines if line.startswith("Inst ")]
    if files := {file_of(name): Key.of_package(name, distribution, architecture) for name in lacking}:
        await bundle.put(shell, files, f"take {len(files)} packages", before=enter)
    return _ONLY_WHAT_IS_OFFERED


async def load_images(context: Context, step: steps.LoadImages) -> None:
    names = [image for artifact in step.artifacts for image in images_in(artifact)]
    archives = {artifact: f"{paths.unpacked(artifact)}/images.tar" for artifact in step.artifacts}
    await context.change(step.host, loading_script(CTR, archives), f"import {', '.join(names)}")


def loading_script(ctr: str, archives: Mapping[Artifact, str]) -> str:
    images = f"{ctr} -n k8s.io images"
    # Without the option, ctr 2 asks for a service that a host's own containerd 1.6 lacks. ctr 1.6 lacks the option.
    lines = [f"case $({images} import --help) in *--local*) here=--local ;; *) here= ;; esac"]
    for artifact, archive in archives.items():
        lines.append(f"{images} import $here {archive}")
        lines += [f"{images} tag $here --force {image} {alias}" for alias, image in aliases_in(artifact).items()]
        # A pinned image is never collected, and these have no registry to come back from.
        lines += [f"{images} label {name} {PINNED}=pinned" for name in images_in(artifact)]
    return "\n".join(lines)


_Release = tuple[int, ...]


async def require_glibc(demands: Mapping[Shell, Mapping[Artifact, _Release]]) -> None:
    """What a program needs is read from its file, so the planner cannot know it."""
    found = await asyncio.gather(*(_shortcoming(shell, each) for shell, each in demands.items()))
    if lines := sorted(filter(None, found)):
        remedy = "Use a newer system there, or choose other releases with `artifacts.versions`."
        raise RefusedError("\n".join(lines), remedy, code=Code.OLD_GLIBC)


async def _shortcoming(shell: Shell, demands: Mapping[Artifact, _Release]) -> str | None:
    output = re.search(r"(\d+)\.(\d+)", await shell.run("getconf GNU_LIBC_VERSION || true", "tell its glibc"))
    if output is None:
        return None
    present = int(output[1]), int(output[2])
    unmet = [f"{each} needs {'.'.join(map(str, least))}" for each, least in sorted(demands.items()) if least > present]
    return f"{shell.name}: it has glibc {output[0]}, and {', '.join(unmet)}." if unmet else None
