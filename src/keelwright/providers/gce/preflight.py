"""Whether GCE can make a machine, asked before the one that it replaces is deleted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from keelwright.errors import InputError
from keelwright.model.machines import service_account_of
from keelwright.providers.cloud.api import Kind, PlannedMachine, Resource, State, is_ours
from keelwright.providers.gce import series
from keelwright.providers.gce.machines import ComputeMachines
from keelwright.providers.gce.project import Json, Project, labels_of, last_part

_ARCHITECTURES = ("ARM64", "X86_64")


async def check_machines(project: Project, machines: ComputeMachines, planned: Sequence[PlannedMachine]) -> None:
    instances = {each.host: each for each in await machines.find(Kind.INSTANCE) if each.state != State.UNKNOWN}
    disks = Counter(each.host for each in await machines.find(Kind.DISK) if each.state != State.GOING)
    check = _Check(project, instances)
    # What needs no further permission comes first, so that it is checked with any role.
    for each in planned:
        _require_place(each, machines.zones.unreachable, disks[each.host.name])
        check.require_deletable(each)
        check.require_fitting_disks(each)
    for each in planned:
        await check.require_free_name(each)
        await check.require_image_and_types(each)
    accounts = (service_account_of(each.settings, each.host) for each in planned)
    for email in sorted({account.email for account in accounts if account}):
        await project.require_can_act_as(email)
    await check.require_cpu_quota(planned)


def _require_place(machine: PlannedMachine, unreachable: frozenset[str], disks: int) -> None:
    name = machine.host.name
    if machine.zone in unreachable:
        raise InputError(
            f"{name}: GCE cannot reach its zone, {machine.zone}.",
            "Try again later, or add a host in another zone.",
        )
    if disks > 1:
        raise InputError(
            f"{name}: state disks in several zones carry its labels.",
            "Take the labels off the one that is not attached to its machine.",
        )


@dataclass
class _Check:
    project: Project
    instances: Mapping[str, Resource]
    _answers: dict[str, Json | None] = field(default_factory=dict)

    def require_deletable(self, machine: PlannedMachine) -> None:
        if (old := self.instances.get(machine.host.name)) and old.raw.get("deletionProtection"):
            raise InputError(
                f"{old.host}: its {old} is protected against deletion.",
                f"Run `gcloud compute instances update {old.id} --zone={old.zone} --no-deletion-protection`.",
            )

    def require_fitting_disks(self, machine: PlannedMachine) -> None:
        name, wanted = machine.host.name, machine.machine_type
        kept = last_part(machine.disk.raw["type"]) if machine.disk and machine.disk.raw else None
        new = series.disk_type_for(machine.settings, wanted)
        # A pair that runs is proof against our list, to which Google makes exceptions.
        old = self.instances.get(name)
        proven = kept if old and series.series_of(old.machine_type) == series.series_of(wanted) else None
        if new != proven and not (series.can_attach(wanted, new) and series.can_boot_from(new)):
            raise InputError(
                f"provider.diskType: {name} is to be a {wanted}, which cannot boot from {new}.",
                f"Remove the field, and this machine gets {series.default_disk_type(wanted)}.",
            )
        if kept and kept != proven and not series.can_attach(wanted, kept):
            raise InputError(
                f"{machine.type_field}: {wanted} cannot attach the {machine.disk} of {name}, which is {kept}.",
                f"Put the machine type back. To change the series, add a host of that type with a new name and "
                f"address, and remove {name}.",
            )

    async def require_free_name(self, machine: PlannedMachine) -> None:
        """A host's own name, unlike the long one, may well be taken in the project."""
        name = self.project.instance_name(machine.host.name, machine.settings)
        old = self.instances.get(machine.host.name)
        if not machine.settings.cloud_controller or (old and (old.id, old.zone) == (name, machine.zone)):
            return
        other = await self._find(f"{self.project.root}/zones/{machine.zone}/instances/{name}")
        if other and not is_ours(self.project.spec, labels_of(other)):
            raise InputError(
                f"provider.cloudController: the instance of {machine.host.name} must be named {name}, and "
                f"{machine.zone} has another of that name.",
                "Give the host a name that no instance in the project has.",
            )

    async def require_image_and_types(self, machine: PlannedMachine) -> None:
        zone, settings = machine.zone, machine.settings
        machine_type = await self._machine_type(zone, machine.machine_type)
        if machine_type is None or _is_withdrawn(machine_type):
            raise InputError(
                f"{machine.type_field}: {zone} has no machine type {machine.machine_type}.",
                f"Choose one from `gcloud compute machine-types list --zones={zone}`.",
            )
        disk_type = series.disk_type_for(settings, machine.machine_type)
        if await self._find(f"{self.project.root}/zones/{zone}/diskTypes/{disk_type}") is None:
            raise InputError(
                f"provider.diskType: {zone} has no disk type {disk_type}.",
                f"Choose one from `gcloud compute disk-types list --zones={zone}`.",
            )
        image = await self._image(str(settings.image))
        # Only an image that is marked as such boots on Arm.
        built_for = "ARM64" if image.get("architecture") == "ARM64" else "X86_64"
        if (runs := machine_type.get("architecture")) in _ARCHITECTURES and runs != built_for:
            raise InputError(
                f"{machine.type_field}: {machine.machine_type} is {runs}, and provider.image is for {built_for}.",
                "Change one of them.",
            )
        if (size := int(image.get("diskSizeGb", 0))) > settings.root_disk_size:
            raise InputError(
                f"provider.rootDiskSize: {settings.image} does not fit into {settings.root_disk_size} GiB.",
                f"Write {size} or more.",
            )

    async def require_cpu_quota(self, planned: Sequence[PlannedMachine]) -> None:
        """The most that is in use when the machines are replaced one at a time, each after the old one has gone."""
        growth, peak = Counter[str](), Counter[str]()
        for each in planned:
            if (old := self.instances.get(each.host.name)) and old.state in (State.IN_USE, State.MAKING):
                growth[series.cpu_quota_of(old.machine_type)] -= await self._cpus(str(old.zone), old.machine_type)
            growth[series.cpu_quota_of(each.machine_type)] += await self._cpus(each.zone, each.machine_type)
            peak |= growth
        # The quotas of the newest series are not in this list.
        for quota in (await self.project.call("GET", self.project.region)).get("quotas", ()) if peak else ():
            left = quota["limit"] - quota.get("usage", 0)
            if quota["limit"] >= 0 and peak[quota["metric"]] > max(left, 0):
                raise InputError(
                    f"The new machines need {peak[quota['metric']]} more of the quota {quota['metric']} in "
                    f"{self.project.spec.provider.region}, and {max(left, 0):g} of {quota['limit']:g} are left.",
                    "Have that quota raised, or choose a smaller machine type.",
                )

    async def _image(self, written: str) -> Json:
        image = await self._find(written if written.startswith("projects/") else f"{self.project.root}/{written}")
        if image is None:
            raise InputError(f"provider.image: GCE has no {written}.", "Choose one from `gcloud compute images list`.")
        if _is_withdrawn(image) or image.get("status") != "READY":
            state = image["deprecated"]["state"] if _is_withdrawn(image) else image.get("status")
            successor = image.get("deprecated", {}).get("replacement", "").partition("projects/")[2]
            raise InputError(
                f"provider.image: {written} is {state}, and no machine can be made from it.",
                f"Write its successor, projects/{successor}." if successor else "Choose another.",
            )
        return image

    async def _cpus(self, zone: str, name: str) -> int:
        """A shared core counts for a fraction that the API does not give, so it is left out."""
        described = await self._machine_type(zone, name) or {}
        return 0 if described.get("isSharedCpu") else int(described.get("guestCpus", 0))

    async def _machine_type(self, zone: str, name: str) -> Json | None:
        return await self._find(f"{self.project.root}/zones/{zone}/machineTypes/{name}")

    async def _find(self, path: str) -> Json | None:
        if path not in self._answers:
            self._answers[path] = await self.project.find(path)
        return self._answers[path]


def _is_withdrawn(described: Json) -> bool:
    """What is only DEPRECATED can still be used."""
    return described.get("deprecated", {}).get("state") in ("OBSOLETE", "DELETED")
