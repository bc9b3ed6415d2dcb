"""The findings of `status` about hosts whose addresses have changed."""

from collections.abc import Iterator

from keelwright.model.dual_stack import is_v6
from keelwright.model.machines import NoAccess
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe.status.problems import APPLY, Command, Problem, Remedy, by_hand
from keelwright.plan.checks.refusals import has_ready_node


def address_findings(spec: ClusterSpec, snapshot: Snapshot, record: Record) -> Iterator[Problem]:
    written = {snapshot.moves.recorded_names.get(host.name, host.name): host for host in spec.hosts}
    for name in sorted(written.keys() & record.hosts.keys()):
        address, state = str(record.hosts[name].host.address), snapshot.hosts.get(name)
        edit = f"The file has the new address of {name}."
        if state is None:
            if found := _sign_of_a_move(snapshot, name):
                sign, caveat = found
                message = f"{sign} though nothing answers at {written[name].address}, so it may have moved"
                yield Problem("warning", "address", name, message, Remedy(APPLY, caveat, edit))
        elif state.identity and state.uid != record.hosts[name].uid:
            for other in (other for other, each in record.hosts.items() if each.uid == state.uid and other != name):
                remedy = by_hand(f"The file has the new addresses of {other} and {name}.")
                yield Problem("error", "address", name, f"the machine at {written[name].address} is {other}", remedy)
        elif state.identity and address not in state.facts.addresses:
            held = ", ".join(sorted(each for each in state.facts.addresses if not is_v6(each)))
            remedy = by_hand(edit) if str(written[name].address) == address else Remedy(APPLY)
            yield Problem("error", "address", name, f"it no longer has the address {address}, but {held}", remedy)
        elif former := set(record.journal.moves.former_addresses.get(name, ())) & state.facts.addresses:
            message = f"it still has its old address {min(former)}, and may connect from it"
            remedy = Remedy(Command("reboot", (name,)), "", f"{min(former)} is out of its network configuration.")
            yield Problem("warning", "old-address", name, message, remedy)


def _sign_of_a_move(snapshot: Snapshot, name: str) -> tuple[str, str] | None:
    """Why an unreachable host seems to run at another address, and what else could explain that."""
    if not snapshot.is_unreachable(name):
        return None
    why = snapshot.unobserved[name]
    if why.only_vip_answers:
        return "it holds the VIP", "A firewall that lets only the VIP through has the same effect."
    # A kubelet reaches the API from any address.
    if not why.remedy and why.reason != NoAccess.OFF and has_ready_node(snapshot, name):
        return "its Node is Ready", "A Node also stays Ready for most of a minute after its host has died."
    return None
