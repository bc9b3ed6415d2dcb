"""Which nodes have the built-in pod network. During a move to another network, only some have."""

from keelwright.model.state.record import Record


def is_on(record: Record, name: str) -> bool:
    move = record.journal.network_move
    if move is None:
        return record.spec.network.cni == "builtin"
    return record.hosts[name].pod_range is not None and name not in move.moved


def enforces_policy(record: Record, name: str) -> bool:
    move, network = record.journal.network_move, record.spec.network
    if move is None:
        return network.policy == "enforce"
    return (move.was_enforcing if network.cni == "none" else network.policy == "enforce") and is_on(record, name)


def left_to_move(record: Record) -> list[str]:
    """The nodes that are not on the side that the file asks for. Workers come first, since less depends on them."""
    if record.journal.network_move is None:
        return []
    is_wanted = record.spec.network.cni == "builtin"
    nodes = sorted(record.spec.nodes, key=lambda host: host.is_control_plane)
    return [host.name for host in nodes if is_on(record, host.name) != is_wanted]


def is_moving(record: Record) -> bool:
    move = record.journal.network_move
    if move is None:
        return False
    if move.current or record.spec.network.cni == "builtin":
        return bool(move.current or move.moved)
    moved = set(move.moved)
    return any(each.pod_range and name not in moved for name, each in record.hosts.items())


def has_unfinished_move(record: Record) -> bool:
    """One that was taken back stays in the record for good."""
    return record.journal.network_move is not None and (record.spec.network.cni == "none" or is_moving(record))


def has_routes(record: Record) -> bool:
    """All nodes keep their routes until the last one has moved, so that pods on both sides reach each other."""
    return record.spec.network.cni == "builtin" or is_moving(record)
