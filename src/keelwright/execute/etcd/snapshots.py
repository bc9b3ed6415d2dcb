"""Steps that make a member's data from a snapshot, and such a snapshot from a backup or from a survivor."""

import shlex

from keelwright.clients.etcd.last_write import lease_key
from keelwright.execute.context import AS_LONG_AS_THE_DATA, Context, require_room
from keelwright.execute.etcd.isolation import CUT_OFF_FUNCTION
from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.reports.events import Note
from keelwright.model.services import ETCD
from keelwright.model.shell import put_script
from keelwright.model.state.member_names import SLOTS
from keelwright.model.steps import etcd as steps
from keelwright.render.components.etcd import member_list
from keelwright.render.context import RenderContext

# `snapshot_of FOLDER` runs a cluster of one on FOLDER/data, out of anybody's reach, and saves FOLDER/snapshot.
# The value of a key that is named after FOLDER goes to FOLDER/value.
_FUNCTIONS = """
snapshot_of() (
  cd "$1"
  client=unix://client:0 peer=unix://peer:0
  if [ -d data ]; then alone=--force-new-cluster; else alone=; fi
  $programs/etcd --data-dir data $alone --name scratch --initial-cluster scratch=$peer \\
    --listen-client-urls $client --advertise-client-urls $client --quota-backend-bytes 68719476736 \\
    --listen-peer-urls $peer --initial-advertise-peer-urls $peer --heartbeat-interval 20 --election-timeout 200 \\
    >log 2>&1 </dev/null 9>&- &
  member=$!
  trap 'kill -KILL $member 2>/dev/null' EXIT
  tries=0
  until $programs/etcdctl --endpoints $client --dial-timeout 1s --command-timeout 1s get none >/dev/null 2>&1; do
    tries=$((tries + 1))
    if ! kill -0 $member 2>/dev/null || [ $tries -gt 600 ]; then tail -n 2 log >&2; exit 1; fi
    sleep 0.1
  done
  [ $# = 1 ] || $programs/etcdctl --endpoints $client get --print-value-only "$2" | head -c -1 >value
  $programs/etcdctl --endpoints $client snapshot save snapshot >/dev/null
)
note_revision() { echo $2 >$1.draft; sync $1.draft; mv $1.draft $1.revision; sync ${1%/*}; }
revision_of() { $programs/etcdutl snapshot status "$1" -w fields | sed -n 's/^"Revision" : //p' | grep .; }
"""


def _preamble(binaries: str) -> str:
    return f"programs={binaries}\n{_FUNCTIONS}"


def _for_seeds(token: str, etcd_version: str) -> str:
    """Those of earlier runs only take room."""
    return f"""\
{_preamble(paths.unpacked(Artifact("etcd", etcd_version)))}
install -d -m 700 {paths.STATE} {paths.SEEDS}
find {paths.SEEDS} -mindepth 1 -maxdepth 1 ! -name '{token}.*' -exec rm -rf {{}} +
"""


async def upload_snapshot(context: Context, step: steps.UploadSnapshot) -> None:
    backup, seed = context.restoring, paths.seed(step.token, ETCD)
    assert backup
    # Only its end is fenced, so that an upload that hangs keeps no later run waiting.
    script = f"""\
{_for_seeds(step.token, step.etcd_version)}\
{require_room(f"2 * {backup.snapshot_bytes}")}\
echo ready
trap 'rm -f {seed}.part' EXIT
digest=$(tee {seed}.part | sha256sum)
[ "$digest" = "{backup.snapshot_sha256}  -" ] || {{ echo "it arrived with the wrong digest" >&2; exit 1; }}
revision=$(revision_of {seed}.part)
sync {seed}.part
{context.lock.fenced(f"mv {seed}.part {seed}; note_revision {seed} $revision")}
"""
    async with context.fleet.shell(step.host).converse(script, "take the backup's snapshot") as host:
        await host.read_line()
        async for chunk in backup.snapshot():
            await host.send(chunk)
        await host.finish()


async def snapshot_survivor(context: Context, step: steps.SnapshotSurvivor) -> None:
    data, seed = SLOTS[step.component].data, paths.seed(step.token, step.component)
    if step.earlier_seed:
        await context.change(step.host, _reuse_script(step.earlier_seed, seed), "take up its earlier snapshot")
        return
    lease = shlex.quote(lease_key(RenderContext(context.record).etcd_prefix))
    script = f"""\
{_for_seeds(step.token, step.etcd_version)}\
{require_room(f"3 * $(du -sb {data} | cut -f 1)")}{CUT_OFF_FUNCTION}\
cut_off {step.component}
trap 'rm -rf {seed}.work' EXIT
mkdir -p {seed}.work/data
cp -a {data}/member {seed}.work/data/
if said=$(snapshot_of {seed}.work {lease} 2>&1) && revision=$(revision_of {seed}.work/snapshot); then
  mv {seed}.work/snapshot {seed}
  mv {seed}.work/value {seed}.lease
  echo "it has come as far as revision $revision"
else
  revision=unusable
  echo "its data cannot be used: $(echo "$said" | tail -n 1 | cut -c 1-300)"
fi
note_revision {seed} $revision
"""
    output = await context.change(step.host, script, "salvage etcd's data", timeout=AS_LONG_AS_THE_DATA)
    context.emit(Note(f"{step.member_name}: {output.strip()}."))


def _reuse_script(earlier: str, seed: str) -> str:
    """The note of the revision comes last, since it says that the seed is whole."""
    return f"""\
for part in '' .lease .revision; do
  [ ! -e {shlex.quote(earlier)}$part ] || ln -f {shlex.quote(earlier)}$part {seed}$part
done
sync {paths.SEEDS}
"""


async def restore_etcd(context: Context, step: steps.RestoreEtcd) -> None:
    # Inside the data folder, which may be a mount point, so that the last move is a rename.
    work = f"{paths.ETCD_DATA}/.restoring"
    seed = paths.seed(step.token, step.seed) if step.seed else f"{work}/snapshot"
    options = {
        "data-dir": f"{work}/restored",
        "name": step.host,
        "initial-cluster": member_list(step.members),
        "initial-cluster-token": step.token,
        "initial-advertise-peer-urls": dict(step.members)[step.host],
        "bump-revision": step.bump,
    }
    script = f"""\
{_preamble(paths.current("etcd"))}
[ ! -e {paths.ETCD_DATA}/member ] || {{ echo "{paths.ETCD_DATA} is not empty" >&2; exit 1; }}
rm -rf {work}
install -d -m 700 {paths.ETCD_DATA} {work}
trap 'rm -rf {work}' EXIT
{"" if step.seed else f"snapshot_of {work}"}
$programs/etcdutl snapshot restore {seed} --mark-compacted \\
  {shlex.join(f"--{name}={value}" for name, value in options.items())}
{put_script(paths.ETCD_STORE, step.token + chr(10))}
sync -f {work}
mv -T {work}/restored/member {paths.ETCD_DATA}/member
sync {paths.ETCD_DATA}
rm -rf {paths.SEEDS}
"""
    await context.change(step.host, script, "restore etcd's data", timeout=AS_LONG_AS_THE_DATA)
