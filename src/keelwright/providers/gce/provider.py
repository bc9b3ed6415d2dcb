"""The parts of the GCE provider, put together."""

from functools import partial
from pathlib import Path
from typing import Any

from keelwright.model.reports.events import Emit
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.cloud_inventory import Balancer, Membership, Metadata, Opening, PodRoute
from keelwright.providers.cloud.api import ResourceApi
from keelwright.providers.cloud.provider import CloudProvider
from keelwright.providers.gce.balancer import Endpoints, ProxyBalancer
from keelwright.providers.gce.firewall import Memberships, Rules
from keelwright.providers.gce.machines import ComputeMachines
from keelwright.providers.gce.metadata import InstanceMetadata
from keelwright.providers.gce.pod_routes import Routes
from keelwright.providers.gce.preflight import check_machines
from keelwright.providers.gce.project import Project


def gce_provider(spec: ClusterSpec, cache: Path, emit: Emit) -> CloudProvider:
    project = Project(spec)
    machines = ComputeMachines(project)
    balancer = ProxyBalancer(project, machines)
    apis: dict[type, ResourceApi[Any]] = {
        Opening: Rules(project),
        Membership: Memberships(project, machines),
        PodRoute: Routes(project, machines),
        Balancer: balancer,
        Metadata: InstanceMetadata(project, machines),
    }
    return CloudProvider(spec, machines, apis, Endpoints(balancer), partial(check_machines, project, machines))
