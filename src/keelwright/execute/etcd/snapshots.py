"""Steps that take backups, make a snapshot from a backup or a surviving member, and restore members from it."""

from keelwright.clients.etcd.last_write import lease_key
from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.execute.context import DATA_TIMEOUT, Context, handler
from keelwright.execute.scripts import command, step_script
from keelwright.model import paths, steps
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.reports.events import Note
from keelwright.model.services import ETCD
from keelwright.model.shell import put_script
from keelwright.model.state.member_names import SLOTS
from keelwright.render.components.backup import backup_now_script
from keelwright.render.components.backup_script import storing_script
from keelwright.render.components.etcd import member_list
from keelwright.render.context import RenderContext

_KEEP_ALL = 1_000_000


@handler
async def take_backup(context: Context, step: steps.TakeBackup) -> None:
    script = backup_now_script(RenderContext(context.record), context.record.hosts[step.host].host)
    location = (await context.change(step.host, script, "take a backup", timeout=DATA_TIMEOUT)).strip()
    context.journal_updates["backup"] = location
    context.emit(Note(f"The backup is {location}."))


@handler
async def back_up_before_restore(context: Context, step: steps.BackUpBeforeRestore) -> None:
    host = context.record.hosts[step.host].host
    storing = storing_script(RenderContext(context.record), host, paths.BEFORE_RESTORE, _KEEP_ALL, "")
    script = f"(\n{storing}) </dev/null\n"
    try:
        location = (await context.change(step.host, script, "take a backup", timeout=DATA_TIMEOUT)).strip()
    except KeelwrightError as error:
        remedy = "Fix that. To restore with no way back, first run `systemctl stop etcd` on every etcd host."
        raise RefusedError(
            f"The restore could not be undone. {error.message}", remedy, code=Code.NO_SNAPSHOT
        ) from error
    context.emit(Note(f"To undo this restore, restore {location}."))


@handler
async def upload_snapshot(context: Context, step: steps.UploadSnapshot) -> None:
    backup = context.restoring
    assert backup
    script = _seed_functions(context, step.token, ETCD, paths.unpacked(Artifact("etcd", step.etcd_version)))
    script += command("receive_seed", backup.snapshot_bytes, backup.snapshot_sha256)
    async with context.fleet.shell(step.host).converse(script, "receive the backup's snapshot") as host:
        await host.read_line()
        async for chunk in backup.snapshot():
            await host.send(chunk)
        await host.finish()


@handler
async def snapshot_survivor(context: Context, step: steps.SnapshotSurvivor) -> None:
    script = _seed_functions(context, step.token, step.component, paths.unpacked(Artifact("etcd", step.etcd_version)))
    if step.earlier_seed:
        await context.change(step.host, script + command("reuse_seed", step.earlier_seed), "reuse its earlier snapshot")
        return
    lease = lease_key(RenderContext(context.record).etcd_prefix)
    script += command("snapshot_survivor", step.component, SLOTS[step.component].data, lease)
    output = await context.change(step.host, script, "snapshot etcd's data", timeout=DATA_TIMEOUT)
    context.emit(Note(f"{step.member_name}: {output.strip()}."))


@handler
async def restore_etcd(context: Context, step: steps.RestoreEtcd) -> None:
    script = _seed_functions(context, step.token, step.seed, paths.current("etcd")) + command(
        "restore_member",
        f"--name={step.host}",
        f"--initial-cluster={member_list(step.members)}",
        f"--initial-cluster-token={step.token}",
        f"--initial-advertise-peer-urls={dict(step.members)[step.host]}",
        f"--bump-revision={step.bump}",
    )
    await context.change(step.host, script, "restore etcd's data", timeout=DATA_TIMEOUT)


def _seed_functions(context: Context, token: str, component: str | None, binaries: str) -> str:
    return step_script(
        "seeds.sh",
        SEED_FOLDER=paths.SEEDS,
        SEED=paths.seed(token, component) if component else "",
        DATA=paths.ETCD_DATA,
        ETCD_TOKEN=token,
        ETCD_BINARIES=binaries,
        WRITE_TOKEN=put_script(paths.ETCD_STORE, f"{token}\n"),
        CHECK_LOCK=context.lock.with_token_check(""),
    )
