"""The unit that prepares a node's kernel and network for pods."""

from keelwright.model import paths
from keelwright.model.services import POD_NETWORK, Effect, File
from keelwright.model.snapshot import Facts
from keelwright.model.spec import Host
from keelwright.render import routes
from keelwright.render.blueprint import Blueprint
from keelwright.render.component import Component, ShellProbe, json_file

BRIDGE = "cni0"


def pod_network(blueprint: Blueprint, host: Host, facts: Facts) -> Component:
    network = blueprint.spec.network
    if network.cni == "none":
        files: tuple[File, ...] = (
            File(routes.SCRIPT, routes.forwarding_script(network.pod_ranges), effect=Effect.RELOAD),
        )
    else:
        share = blueprint.pod_share(host.name)
        assert share
        bridge = {
            "type": "bridge",
            "bridge": BRIDGE,
            "isDefaultGateway": True,
            "hairpinMode": True,
            "mtu": network.mtu or facts.mtu,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": subnet}] for subnet in share.texts],
                # Emptied at boot, or every power cut would leak the addresses of the pods it ended.
                "dataDir": "/run/cni/networks",
            },
        }
        plugins = [bridge, {"type": "portmap", "capabilities": {"portMappings": True}}]
        document = {"cniVersion": "1.0.0", "name": "keelwright", "plugins": plugins}
        files = (
            File(
                routes.SCRIPT,
                routes.routing_script(host.addresses, network.pod_ranges),
                effect=Effect.RELOAD,
            ),
            blueprint.route_table,
            json_file(paths.CNI_CONFIG, document, effect=Effect.NONE),
        )
    in_place = ShellProbe(f"sh {routes.SCRIPT} check")
    return Component(
        name=POD_NETWORK,
        description="Forwarding and routes for pods",
        command=("/bin/sh", routes.SCRIPT, "apply"),
        files=files,
        liveness=in_place,
        readiness=in_place,
        unit=(
            ("Type", "oneshot"),
            ("RemainAfterExit", "yes"),
            ("Restart", "on-failure"),
            ("ExecReload", f"/bin/sh {routes.SCRIPT} apply"),
        ),
    )
