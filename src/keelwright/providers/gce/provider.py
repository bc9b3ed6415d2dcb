"""The parts of the GCE provider, put together."""

from pathlib import Path
from typing import Any

from keelwright.model.reports.events import Emit
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.cloud_inventory import Balancer, Membership, Opening, PodRoute
from keelwright.providers.cloud.api import ResourceApi
from keelwright.providers.cloud.provider import CloudProvider
from keelwright.providers.gce.balancer import Endpoints, ProxyBalancer
from keelwright.providers.gce.firewall import Memberships, Rules
from keelwright.providers.gce.machines import ComputeMachines
from keelwright.providers.gce.pod_routes import Routes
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
    }
    return CloudProvider(spec, machines, apis, Endpoints(balancer))
