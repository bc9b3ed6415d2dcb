"""Steps that decide who belongs to etcd."""

from keelwright.execute.context import Context
from keelwright.model import paths, steps
from keelwright.model.shell import put_script
from keelwright.render.etcd import first_start_environment


async def allow_empty_start(context: Context, step: steps.AllowEmptyStart) -> None:
    script = put_script(paths.ETCD_FIRST_START, first_start_environment(step.members, step.token))
    await context.change(step.host, script, "prepare etcd's first start")


async def forbid_empty_start(context: Context, step: steps.ForbidEmptyStart) -> None:
    script = f"rm -f {paths.ETCD_FIRST_START}; sync {paths.STATE}"
    await context.change(step.host, script, "end etcd's first start")
