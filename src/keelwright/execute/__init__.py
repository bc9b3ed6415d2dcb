"""One handler for each kind of step."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from keelwright.execute import precautions, takeover
from keelwright.execute.addons import handlers
from keelwright.execute.context import Context
from keelwright.execute.endpoint import cloud, vip
from keelwright.execute.etcd import defrag, isolation, member_repair, membership, migration, snapshots
from keelwright.execute.guards import failed_precondition
from keelwright.execute.host import erase_keys, machines, os_packages, reset, shims, state, units, uploads
from keelwright.execute.kubernetes import leadership, secrets, upgrades
from keelwright.execute.workload_handlers import WORKLOAD_HANDLERS
from keelwright.model import steps
from keelwright.model.steps import cloud as cloud_steps
from keelwright.model.steps import etcd, keys, upgrade
from keelwright.model.steps import takeover as takeover_steps

__all__ = ["HANDLERS", "Context", "execute", "failed_precondition", "fetch_artifacts"]

HANDLERS: dict[type[steps.Step], Callable[[Context, Any], Awaitable[None]]] = {
    **WORKLOAD_HANDLERS,
    steps.CreateMachine: machines.create_machine,
    steps.InstallPackages: os_packages.install_packages,
    steps.DeleteMachine: machines.delete_machine,
    cloud_steps.ReconcileCloud: cloud.arrange,
    cloud_steps.ClearCloud: cloud.clear,
    steps.Reboot: machines.reboot,
    steps.WriteRecord: state.write_record,
    steps.CopyRecord: state.copy_record,
    steps.DropRecord: state.drop_record,
    steps.ListStateReplicas: state.list_state_replicas,
    steps.Enroll: state.enroll,
    steps.Upload: uploads.upload,
    steps.LoadImages: uploads.load_images,
    steps.WriteFiles: units.write_files,
    steps.Start: member_repair.start,
    steps.Restart: units.restart,
    steps.Reload: units.reload,
    steps.Stop: units.stop,
    steps.RemoveComponent: units.remove_component,
    steps.AllowEmptyStart: membership.allow_empty_start,
    steps.ForbidEmptyStart: membership.forbid_empty_start,
    steps.SnapshotEtcd: membership.snapshot,
    steps.SetAsideEtcd: membership.set_aside,
    steps.AddLearner: membership.add_learner,
    steps.Promote: membership.promote,
    steps.RemoveMember: membership.remove_member,
    steps.ShedClients: membership.shed_clients,
    steps.HandOverVip: vip.hand_over,
    steps.DrainConnections: vip.drain_connections,
    steps.EndHandover: vip.end_handover,
    steps.EndPods: reset.end_pods,
    steps.ResetNode: reset.reset_node,
    etcd.CheckRoutes: precautions.check_routes,
    etcd.CheckExternalEtcd: precautions.check_external_etcd,
    etcd.TakeBackup: precautions.take_backup,
    etcd.BackUpBeforeRestore: precautions.back_up_before_restore,
    etcd.AnnounceEtcd: isolation.announce_etcd,
    etcd.UploadSnapshot: snapshots.upload_snapshot,
    etcd.SnapshotSurvivor: snapshots.snapshot_survivor,
    etcd.RestoreEtcd: snapshots.restore_etcd,
    etcd.Quarantine: isolation.quarantine,
    etcd.BlockApiServer: isolation.fence,
    etcd.UnblockApiServer: isolation.unfence,
    etcd.CheckDestination: migration.check_destination,
    etcd.CopyKeys: migration.copy_keys,
    etcd.CompareKeys: migration.compare_keys,
    etcd.Compact: defrag.compact,
    etcd.Defragment: defrag.defragment,
    etcd.ClearAlarm: defrag.clear_alarm,
    etcd.ClearCorruptAlarm: member_repair.clear_corrupt_alarm,
    etcd.ReleaseReserve: state.release_reserve,
    etcd.PruneStateDisk: state.tidy,
    takeover_steps.TakeOver: takeover.take_over,
    takeover_steps.GiveBack: takeover.give_back,
    takeover_steps.ParkCertificates: takeover.park_certificates,
    takeover_steps.Withdraw: takeover.withdraw,
    upgrade.CheckRemovedApis: upgrades.check_removed_apis,
    upgrade.CheckV2Store: upgrades.check_v2_store,
    upgrade.TakeLead: leadership.take_lead,
    upgrade.AwaitNode: upgrades.await_node,
    upgrade.RestartPods: shims.restart_pods,
    upgrade.PruneBinaries: upgrades.prune_binaries,
    upgrade.RewriteSecrets: secrets.rewrite_secrets,
    keys.CheckPodTrust: secrets.check_pod_trust,
    keys.EraseKeys: erase_keys.erase_keys,
}


async def fetch_artifacts(context: Context, planned: Sequence[steps.Step]) -> None:
    await uploads.fetch_artifacts(context, planned)
    await handlers.fetch_charts(context, planned)


async def execute(context: Context, step: steps.Step) -> None:
    async with cloud.out_of_balancer(context, step):
        await HANDLERS[type(step)](context, step)
