"""The container runtime: ours, or the one that the host brings."""

from keelwright.model import paths
from keelwright.model.artifacts import CONTENTS, PAUSE_IMAGE, RUNTIME
from keelwright.model.services import CONTAINERD, POD_NETWORK, Effect, File
from keelwright.model.snapshot import Facts
from keelwright.render import registries
from keelwright.render.blueprint import Blueprint
from keelwright.render.component import Component, ShellProbe

CTR = f"{paths.current('containerd')}/ctr"
PINNED = "io.cri-containerd.pinned"
# Where other pod networks install their plugins.
_CNI_PLUGINS = "/opt/cni/bin"


def system_containerd(blueprint: Blueprint) -> Component:
    """The host's own unit runs it. Ours is delivered only for its `ctr`."""
    tools = blueprint.companion("containerd")
    answers = ShellProbe(f"{CTR} version")
    return Component(
        name=CONTAINERD,
        description="containerd",
        command=(),
        artifacts=(tools,),
        is_linked=False,
        files=(File(paths.current(tools.name), tools.version, is_link=True, effect=Effect.NONE),),
        liveness=answers,
        readiness=answers,
    )


def containerd(blueprint: Blueprint, facts: Facts) -> Component:
    text = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{PAUSE_IMAGE}"
  restrict_oom_score_adj = {"false" if facts.may_lower_oom_score else "true"}

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{_CNI_PLUGINS}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
"""
    config, *for_registries = registries.containerd_files(text, blueprint.spec.registries)
    plugins = (
        File(
            f"{_CNI_PLUGINS}/{name}",
            f"{paths.current('cni-plugins')}/{name}",
            is_link=True,
            effect=Effect.NONE,
        )
        for name in CONTENTS["cni-plugins"]
    )
    search_path = f"{paths.current('containerd')}:{paths.current('runc')}:/usr/sbin:/usr/bin:/sbin:/bin"
    answers = ShellProbe(f"{CTR} version")
    return Component(
        name=CONTAINERD,
        description="containerd",
        command=(f"{paths.current('containerd')}/containerd", f"--config={config.path}"),
        artifacts=tuple(map(blueprint.companion, RUNTIME)),
        files=(config, *for_registries, *plugins),
        liveness=answers,
        readiness=answers,
        after=(POD_NETWORK,),
        unit=(
            ("Type", "notify"),
            ("Environment", f"PATH={search_path}"),
            ("ExecStartPost", f'-/bin/sh -c "{CTR} --version >{paths.CONTAINERD_VERSION}"'),
            ("Delegate", "yes"),
            # Containers outlive a restart of containerd.
            ("KillMode", "process"),
            ("TasksMax", "infinity"),
            ("OOMScoreAdjust", "-999"),
        ),
    )
