"""How old a member's data is. etcd keeps no times, but the controller manager renews its lease every two seconds."""

from datetime import UTC, datetime

from keelwright.model.services import CONTROLLER_MANAGER

_MAGIC = b"k8s\0"
# The field numbers of Unknown.raw, Lease.spec, LeaseSpec.renewTime and MicroTime.seconds.
_FIELD_PATH = (2, 2, 4, 1)
_VARINT, _BYTES = 0, 2


def lease_key(prefix: str) -> str:
    return f"{prefix}leases/kube-system/{CONTROLLER_MANAGER}"


def renewed_at(stored: bytes) -> datetime | None:
    """None if the lease is missing, encrypted or damaged."""
    found: bytes | int = stored.removeprefix(_MAGIC)
    try:
        for number in _FIELD_PATH:
            found = _fields(found)[number] if isinstance(found, bytes) else b""
        return datetime.fromtimestamp(found, UTC) if isinstance(found, int) else None
    except (LookupError, ValueError, OverflowError, OSError):
        return None


def _fields(message: bytes) -> dict[int, bytes | int]:
    fields: dict[int, bytes | int] = {}
    while message:
        tag, message = _varint(message)
        value, message = _varint(message)
        if tag & 7 == _BYTES:
            fields[tag >> 3], message = message[:value], message[value:]
        elif tag & 7 == _VARINT:
            fields[tag >> 3] = value
        else:
            raise ValueError(tag)
    return fields


def _varint(message: bytes) -> tuple[int, bytes]:
    length = 1 + [byte < 0x80 for byte in message[:10]].index(True)
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[:length])), message[length:]
