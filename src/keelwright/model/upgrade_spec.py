"""The cluster file's section on how nodes are taken out of service and upgraded."""

from typing import Literal

from pydantic import Field

from keelwright.model import fields
from keelwright.model.section import Section


class Upgrade(Section):
    strategy: Literal["in-place", "replace"] = Field(
        default="in-place", description="in-place: new programs on each host. replace: a fresh machine for each master."
    )
    batch_size: fields.BatchSize = Field(default=1, description="How many workers are upgraded at a time.")
    drain_timeout_seconds: fields.Seconds = Field(default=300, description="How long a node's drain may take.")
    force_drain: fields.Switch = Field(
        default=False, description="Whether every drain may evict pods that no controller brings back."
    )
    delete_empty_dir_data: fields.Switch = Field(
        default=False, description="Whether every drain may evict pods with emptyDir volumes, whose data is lost."
    )
    before_drain: tuple[fields.ShellCommand, ...] = Field(
        default=(), description="Shell commands to run on the workstation before each host is drained."
    )
    after_ready: tuple[fields.ShellCommand, ...] = Field(
        default=(), description="Shell commands to run on the workstation when each host is Ready again."
    )
