"""One handler for each kind of step."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from keelwright.execute import (
    addons,
    cloud,
    delivery,
    dismantle,
    erasing,
    fencing,
    leadership,
    machines,
    member_repair,
    membership,
    mirroring,
    os_packages,
    precautions,
    secrets,
    seeds,
    shims,
    state,
    state_disks,
    takeover,
    tending,
    units,
    upgrading,
    vip,
)
from keelwright.execute.context import Context
from keelwright.execute.guards import objection
from keelwright.execute.workload_handlers import WORKLOAD_HANDLERS
from keelwright.model import cloud_steps, key_steps, steps, store_steps, takeover_steps, upgrade_steps

__all__ = ["HANDLERS", "Context", "execute", "fetch_artifacts", "objection"]

HANDLERS: dict[type[steps.Step], Callable[[Context, Any], Awaitable[None]]] = {
    **WORKLOAD_HANDLERS,
    steps.CreateMachine: machines.create_machine,
    steps.InstallPackages: os_packages.install_packages,
    steps.DeleteMachine: machines.delete_machine,
    cloud_steps.Arrange: cloud.arrange,
    cloud_steps.ClearCloud: cloud.clear,
    steps.Reboot: machines.reboot,
    steps.WriteRecord: state.write_record,
    steps.CopyRecord: state.copy_record,
    steps.DropRecord: state.drop_record,
    steps.NoteKeepers: state.note_keepers,
    steps.Enroll: state.enroll,
    steps.Deliver: delivery.deliver,
    steps.LoadImages: delivery.load_images,
    steps.WriteFiles: units.write_files,
    steps.Start: member_repair.start,
    steps.Restart: units.restart,
    steps.Reload: units.reload,
    steps.Stop: units.stop,
    steps.Retire: units.retire,
    steps.AllowEmptyStart: membership.allow_empty_start,
    steps.ForbidEmptyStart: membership.forbid_empty_start,
    steps.SnapshotEtcd: membership.snapshot,
    steps.SetAsideEtcd: membership.set_aside,
    steps.AddLearner: membership.add_learner,
    steps.Promote: membership.promote,
    steps.RemoveMember: membership.remove_member,
    steps.ShedClients: membership.shed_clients,
    steps.HandOverVip: vip.hand_over,
    steps.Recycle: vip.recycle,
    steps.EndHandover: vip.end_handover,
    steps.EndPods: dismantle.end_pods,
    steps.Dismantle: dismantle.dismantle,
    store_steps.CheckRoutes: precautions.check_routes,
    store_steps.CheckExternalEtcd: precautions.check_external_etcd,
    store_steps.TakeBackup: precautions.take_backup,
    store_steps.BackUpBeforeRestore: precautions.back_up_before_restore,
    store_steps.AnnounceStore: fencing.announce_store,
    store_steps.UploadSeed: seeds.upload_seed,
    store_steps.Salvage: seeds.salvage,
    store_steps.RestoreEtcd: seeds.restore_etcd,
    store_steps.Quarantine: fencing.quarantine,
    store_steps.Fence: fencing.fence,
    store_steps.Unfence: fencing.unfence,
    store_steps.CheckDestination: mirroring.check_destination,
    store_steps.CopyKeys: mirroring.copy_keys,
    store_steps.CompareKeys: mirroring.compare_keys,
    store_steps.Compact: tending.compact,
    store_steps.Defragment: tending.defragment,
    store_steps.ClearAlarm: tending.clear_alarm,
    store_steps.ClearCorruptAlarm: member_repair.clear_corrupt_alarm,
    store_steps.ReleaseReserve: state_disks.release_reserve,
    store_steps.TidyStateDisk: state_disks.tidy,
    takeover_steps.TakeOver: takeover.take_over,
    takeover_steps.GiveBack: takeover.give_back,
    takeover_steps.ParkCertificates: takeover.park_certificates,
    takeover_steps.Withdraw: takeover.withdraw,
    upgrade_steps.CheckRemovedApis: upgrading.check_removed_apis,
    upgrade_steps.CheckV2Store: upgrading.check_v2_store,
    upgrade_steps.TakeLead: leadership.take_lead,
    upgrade_steps.AwaitNode: upgrading.await_node,
    upgrade_steps.RestartPods: shims.restart_pods,
    upgrade_steps.PrunePrograms: upgrading.prune_programs,
    upgrade_steps.RewriteSecrets: secrets.rewrite_secrets,
    key_steps.CheckPodTrust: secrets.check_pod_trust,
    key_steps.EraseKeys: erasing.erase_keys,
}


async def fetch_artifacts(context: Context, planned: Sequence[steps.Step]) -> None:
    await delivery.fetch_artifacts(context, planned)
    await addons.fetch_charts(context, planned)


async def execute(context: Context, step: steps.Step) -> None:
    async with cloud.out_of_balancer(context, step):
        await HANDLERS[type(step)](context, step)
