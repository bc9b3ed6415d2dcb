"""What `status` says of keys that are no longer only in the cluster's hands."""

from collections.abc import Iterator

from keelwright.model.record import Record
from keelwright.model.reports import Finding


def key_findings(record: Record) -> Iterator[Finding]:
    journal = record.journal
    # The rotation's own finding asks for the rest.
    covered = journal.rotation.uncleared_before if journal.rotation else 0
    # A worker's certificate opens nothing of note until pods are bound to its name again.
    exposing = (each.name for each in journal.uncleared[covered:] if not each.was_worker or each.name in record.hosts)
    if names := dict.fromkeys(exposing):
        message = f"the credentials of the former {', '.join(names)} are still valid, and could not be erased"
        yield Finding("warning", "uncleared", None, message, "keelwright rotate all")
