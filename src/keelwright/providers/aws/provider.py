"""The parts of the AWS provider, put together."""

from functools import partial
from pathlib import Path
from typing import Any

from keelwright.model.reports.events import Emit
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.cloud_inventory import (
    Balancer,
    ClusterTag,
    InstanceOption,
    Membership,
    Opening,
    PodRoute,
    SecurityGroup,
)
from keelwright.providers.aws.account import Account
from keelwright.providers.aws.balancer import LoadBalancer, Targets
from keelwright.providers.aws.cluster_tag import ClusterTags
from keelwright.providers.aws.firewall import Groups, Memberships, Rules
from keelwright.providers.aws.instance_options import InstanceOptions
from keelwright.providers.aws.machines import Ec2Machines
from keelwright.providers.aws.preflight import check_machines
from keelwright.providers.aws.route_table import Routes
from keelwright.providers.cloud.api import ResourceApi
from keelwright.providers.cloud.provider import CloudProvider


def aws_provider(spec: ClusterSpec, cache: Path, emit: Emit) -> CloudProvider:
    account = Account(spec)
    groups, routes = Groups(account), Routes(account)
    balancer = LoadBalancer(account, groups, emit)
    apis: dict[type, ResourceApi[Any]] = {
        SecurityGroup: groups,
        Opening: Rules(groups),
        Membership: Memberships(groups),
        InstanceOption: InstanceOptions(account),
        PodRoute: routes,
        Balancer: balancer,
        ClusterTag: ClusterTags(groups),
    }
    machines = Ec2Machines(account, groups, routes)
    return CloudProvider(spec, machines, apis, Targets(balancer), partial(check_machines, account))
