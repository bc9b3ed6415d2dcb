"""Steps that keep a host from serving a store that it must not serve."""

from keelwright.clients.etcd.client import EtcdError, encoded
from keelwright.execute.context import MOVE_AWAY_FUNCTION, Context, require_identity
from keelwright.model import paths
from keelwright.model import services as named
from keelwright.model.reports.events import Note
from keelwright.model.shell import put_script
from keelwright.model.state.member_names import SLOTS
from keelwright.model.steps import etcd as steps
from keelwright.render import handover, lifecycle
from keelwright.render.components.etcd import STORE_KEY, announcement

# A graceful stop would only prolong an outage that has begun.
CUT_OFF_FUNCTION = f"""
{lifecycle.PID_FUNCTIONS}\
cut_off() {{
  systemctl --no-block stop $1 2>/dev/null || true
  systemctl kill --signal=KILL $1 2>/dev/null || true
  systemctl stop $1 2>/dev/null || true
  # The signal may have hit this very script, when the unit ran it.
  [ ! -e {lifecycle.NOTES}/$1 ] || sh {lifecycle.SCRIPT.path} end $1
}}
"""
# The timer too: it would take backups of the old store, and prune those of the new one.
_OF_A_STORE = (named.BACKUP, named.SCHEDULER, named.CONTROLLER_MANAGER, named.API_SERVER, named.ETCD_BALANCER, *SLOTS)


async def fence(context: Context, step: steps.BlockApiServer) -> None:
    note = "An etcd migration has fenced this API server. `keelwright etcd migrate` or `rollback` lifts it.\n"
    script = f"""\
{CUT_OFF_FUNCTION}{put_script(paths.FENCE, note)}
cut_off {named.API_SERVER}
[ "$(pid_of {named.API_SERVER})" = 0 ] || {{ echo "it still runs" >&2; exit 1; }}
"""
    await context.change(step.host, script, "fence its API server")


async def unfence(context: Context, step: steps.UnblockApiServer) -> None:
    await context.change(step.host, f"rm -f {paths.FENCE}; sync {paths.STATE}", "lift the fence")


async def quarantine(context: Context, step: steps.Quarantine) -> None:
    links = " ".join(map(paths.boot_link, (named.KEEPALIVED, *_OF_A_STORE)))
    script = f"""\
{require_identity(step.host_uid)}{MOVE_AWAY_FUNCTION}{CUT_OFF_FUNCTION}
rm -f {links} {" ".join(slot.first_start for slot in SLOTS.values())}
sync -f {paths.UNITS}
{handover.END}\
for name in {named.KEEPALIVED} {named.BACKUP}; do systemctl stop $name 2>/dev/null || true; done
for name in {" ".join(_OF_A_STORE)}; do cut_off $name; done
for data in {" ".join(slot.data for slot in SLOTS.values())}; do
  if [ -e $data/member ]; then move_away $data "$(new_place_aside)"; fi
done
[ ! -d {paths.STATE} ] || sync {paths.STATE}
"""
    await context.change(step.host, script, "stop its control plane")


async def announce_etcd(context: Context, step: steps.AnnounceEtcd) -> None:
    pair = {"key": encoded(STORE_KEY.encode()), "value": encoded(announcement(context.record).encode())}
    context.lock.require_kept()
    try:
        await (await context.fleet.etcd(step.host)).call("kv/put", pair)
    except EtcdError as error:
        # A store that is over its quota must still come up, or nothing could repair it.
        if "space exceeded" not in error.output:
            raise
        context.emit(Note(f"Warning: old members that come back will not stay down by themselves. {error.message}"))
