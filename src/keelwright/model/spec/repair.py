"""The cluster file's section on what `keelwright reconcile` may do with nobody there."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section


def _listed(written: object) -> object:
    return written if isinstance(written, list | tuple | dict) else (written,)


_Commands = Annotated[
    tuple[fields.ShellCommand, ...],
    BeforeValidator(_listed, json_schema_input_type=fields.ShellCommand | tuple[fields.ShellCommand, ...]),
]


class Repair(Section):
    """The threshold is read from the record, so that every copy of `reconcile` has the same one.

    The commands and their timeout are read only from the local file. The record comes from the hosts, and a host must
    not be able to run anything on the machine that has the SSH key to all of them.
    """

    unhealthy_after_seconds: fields.Seconds = Field(
        default=300, description="How long a host must look dead before `reconcile` does anything about it."
    )
    fence: _Commands = Field(
        default=(),
        description="A shell command, or several, that must switch $KEELWRIGHT_HOST off and succeed only once it is.",
    )
    notify: _Commands = Field(
        default=(), description="Shell commands that `reconcile` runs for each action, with JSON on standard input."
    )
    timeout_seconds: fields.Seconds = Field(default=60, description="How long each of these commands may take.")
