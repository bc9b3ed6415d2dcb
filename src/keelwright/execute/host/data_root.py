"""The step that gives a node's containerd another data root."""

import asyncio
from collections.abc import Sequence

from keelwright import hostscripts
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.host import units, uploads
from keelwright.execute.peers import missing_peers
from keelwright.execute.scripts import step_script
from keelwright.model import paths, steps
from keelwright.model.services import KUBELET
from keelwright.model.state.member_names import SLOTS
from keelwright.model.steps.data_root import ChangeDataRoot
from keelwright.render.components.containerd import CTR

_GRACE_SECONDS = 30
_END_SANDBOXES = hostscripts.script("delete.sh") + step_script(
    "end-sandboxes.sh", CTR=CTR, GRACE=_GRACE_SECONDS, VERSION_NOTE=paths.CONTAINERD_VERSION
)


@handler
async def change_data_root(context: Context, step: ChangeDataRoot) -> None:
    host = step.host

    async def start(component: str) -> None:
        await units.start(context, steps.Start(host=host, component=component, reason=step.reason))

    async def stop(components: Sequence[str]) -> None:
        for each in reversed(components):
            await units.stop(context, steps.Stop(host=host, component=each, reason=step.reason, for_good=False))

    async def require_quorum(stopped: Sequence[str]) -> None:
        if step.quorum and (down := await missing_peers(context.fleet, step.quorum)) is not None:
            for component in stopped:
                await start(component)
            raise KeelwrightError(
                f"{step.title} would cost etcd its quorum, since it is not ready on {down}.",
                "Bring these members back, and run this again.",
                code=Code.QUORUM,
            )

    members, others = [each for each in step.pods if each in SLOTS], [each for each in step.pods if each not in SLOTS]
    await require_quorum(())
    await stop(others)
    # An API server takes seconds to stop, in which another member may have failed.
    await require_quorum(others)
    await stop(members)
    await units.act(context, step, _END_SANDBOXES + units.rewrite_script([step.rewrite]), "restart")
    await uploads.load_images(context, steps.LoadImages(host=host, reason=step.reason, artifacts=step.images))
    await start(KUBELET)
    # Auxiliary members are ready only together.
    await asyncio.gather(*map(start, members))
    for component in others:
        await start(component)
