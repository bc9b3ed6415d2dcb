"""The cluster file's section on what Prometheus may scrape."""

from pydantic import Field

from keelwright.model import fields
from keelwright.model.section import Section

# Kubernetes binds this group to a role that reads metrics and health, and nothing else.
SCRAPERS = "system:monitoring"


class Monitoring(Section):
    enabled: fields.Switch = Field(default=False, description="Whether every host serves metrics, over mutual TLS.")
    port: fields.Port = Field(default=7444, description="The port for that, on each host's own address.")
