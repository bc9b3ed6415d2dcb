"""The cluster file's sections on how a running cluster is upgraded, verified and monitored."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section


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


class ProbePod(Section):
    labels: fields.Labels = Field(default={}, description="More labels for every object that `verify` makes.")
    annotations: Mapping[fields.LabelKey, fields.FileContent] = Field(
        default={}, description="Annotations for every object that `verify` makes."
    )
    spec: fields.FreeSettings = Field(default={}, description="Merged into each pod's spec. null drops a key.")
    container: fields.FreeSettings = Field(
        default={}, description="Merged into each pod's container. null drops a key."
    )


class Verification(Section):
    commands: tuple[fields.ShellCommand, ...] = Field(
        default=(), description="Shell commands that must succeed on the workstation before and after a change."
    )
    timeout_seconds: fields.Seconds = Field(default=600, description="How long each command may take.")
    pod: ProbePod = Field(default=ProbePod(), description="What your admission policies ask of the probe pods.")
    allow_skipped: fields.Switch = Field(
        default=False, description="Whether a change may start although some checks cannot run on most nodes."
    )


# Kubernetes binds this group to a role that reads metrics and health, and nothing else.
SCRAPERS = "system:monitoring"


class Monitoring(Section):
    enabled: fields.Switch = Field(default=False, description="Whether every host serves metrics, over mutual TLS.")
    port: fields.Port = Field(default=7444, description="The port for that, on each host's own address.")
