"""The record's file: one line with the format and a checksum, then the record as JSON."""

import json
from contextlib import suppress

from pydantic import ValidationError

from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.model import paths
from keelwright.model.shell import put_script
from keelwright.model.spec.cluster import Host
from keelwright.model.state.record import Identity, Record, Sealed, checksum_of
from keelwright.model.state.stored import Stored

FORMAT = 1


def encode(sealed: Sealed) -> str:
    return f"{json.dumps({'format': FORMAT, 'sha256': sealed.checksum})}\n{sealed.body}\n"


def decode(text: str, host: str) -> Sealed | None:
    """None for a damaged copy, which the next change overwrites."""
    header, _, body = text.removesuffix("\n").partition("\n")
    try:
        fields = json.loads(header)
        # A newer format may have another kind of checksum.
        version, checksum = int(fields["format"]), fields.get("sha256")
    except (ValueError, KeyError, TypeError, OverflowError):
        return None
    if version <= FORMAT:
        if checksum != checksum_of(body):
            return None
        # It is intact, so a field that cannot be read must come from a newer release.
        with suppress(ValidationError):
            return Sealed(record=Record.model_validate_json(body), checksum=checksum, body=body)
    raise _newer(host, "the cluster's record")


def decode_identity(text: str, host: str) -> Identity:
    with suppress(ValueError, KeyError, TypeError):
        if json.loads(text)["format"] > FORMAT:
            raise _newer(host, paths.IDENTITY)
    try:
        return Identity.model_validate_json(text)
    except ValidationError:
        raise KeelwrightError(f"{host}: {paths.IDENTITY} is damaged, so it is not known which host this is.") from None


def cluster_name_in(identity: str) -> str | None:
    """Read only the name, so that an identity in another format still gives it."""
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(identity)["clusterName"])
    return None


def _newer(host: str, what: str) -> RefusedError:
    remedy = "Upgrade Keelwright on this workstation."
    return RefusedError(f"{host}: {what} was written by a newer Keelwright.", remedy, code=Code.NEWER_RECORD)


def write_script(sealed: Sealed) -> str:
    return put_script(paths.RECORD, encode(sealed))


class _StateReplicas(Stored):
    format: int = 1
    hosts: tuple[Host, ...]


def state_replicas_script(state_replicas: tuple[Host, ...]) -> str:
    return put_script(paths.STATE_REPLICAS, _StateReplicas(hosts=state_replicas).model_dump_json() + "\n")


def decode_state_replicas(text: str) -> tuple[Host, ...]:
    """It is only a hint, so a file that cannot be read counts as empty."""
    try:
        return _StateReplicas.model_validate_json(text).hosts
    except ValidationError:
        return ()
