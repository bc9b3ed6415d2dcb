"""Asks a cloud whether it can make a plan's machines, before the plan deletes the ones that they replace."""

from collections.abc import Sequence

from keelwright.errors import InputError, KeelwrightError
from keelwright.model.machines import Cloud, MachineProvider, WantedMachine
from keelwright.model.steps import CreateMachine, DeleteMachine, Step


async def require_machines_can_be_made(
    provider: MachineProvider, planned: Sequence[Step], *, is_preview: bool = False
) -> tuple[str, ...]:
    """Returns a warning if the check could not run. A preview may have credentials that only read."""
    deleted = {step.host: step for step in planned if isinstance(step, DeleteMachine)}
    wanted = [
        WantedMachine(step.machine, step.settings, step.host not in deleted or deleted[step.host].keep_disk)
        for step in planned
        if isinstance(step, CreateMachine)
    ]
    if not (wanted and isinstance(provider, Cloud)):
        return ()
    try:
        await provider.check(wanted)
    except InputError:
        raise
    except KeelwrightError as error:
        # A check that could not run has not passed. Where no working machine is at stake, trying costs nothing,
        # and a repair must not wait for a permission that only the check needs.
        is_at_stake = any(each.host.name in deleted and deleted[each.host.name].host_uid for each in wanted)
        if is_at_stake and not is_preview:
            raise
        return (f"It could not be checked that the cloud can make the new machines. {error.message}",)
    return ()


async def require_replacements_can_be_made(provider: MachineProvider, next_round: Sequence[Step]) -> None:
    """A run can take hours, and an undo has no review, so each replacement is checked again before its drain."""
    if any(isinstance(step, DeleteMachine) for step in next_round):
        await require_machines_can_be_made(provider, next_round)
