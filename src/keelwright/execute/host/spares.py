"""The step that keeps a spare ready."""

from keelwright.execute.context import Context, handler
from keelwright.execute.host import os_packages, uploads
from keelwright.execute.host.tools import as_warning
from keelwright.execute.scripts import command
from keelwright.model import paths
from keelwright.model.steps.spares import PrepareSpare


@handler
async def prepare_spare(context: Context, step: PrepareSpare) -> None:
    with as_warning(context, f"the spare {step.host} is not ready, and the next run tries again"):
        if context.bundle:
            await context.bundle.index(uploads.bundle_readers(context))
        else:
            context.artifacts.require_verifiable([(each.artifact, each.architecture) for each in step.lacking])
        if step.packages:
            await os_packages.install_packages(context, step.packages)
        for each in step.lacking:
            await uploads.upload(context, each)
        if step.outdated:
            await context.change(
                step.host, command("rm", "-rf", *map(paths.unpacked, step.outdated)), "delete binaries"
            )
