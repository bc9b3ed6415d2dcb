"""The options that the cluster file gives a host's AWS instance. They change while it runs."""

from keelwright.model.spec.cluster import Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import Option

# The value of the tag by which the cloud controller knows the cluster's instances.
OWNED = "owned"


def instance_options(settings: Provider, host: Host) -> dict[Option, str]:
    """Only those that the file sets, so that a file without the fields changes no instance."""
    profiles = settings.instance_profile
    profile = profiles.control_plane if host.is_control_plane else profiles.worker if host.is_node else profiles.etcd
    options = {
        Option.PROFILE: profile,
        # A host that only runs etcd has no pods.
        Option.HOP_LIMIT: host.is_node and settings.metadata_hop_limit,
        Option.CLUSTER_TAG: settings.type == "aws" and settings.cloud_controller and host.is_node and OWNED,
    }
    return {option: str(value) for option, value in options.items() if value}
