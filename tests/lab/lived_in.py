"""A lab cluster with policies, a webhook, a StatefulSet with a claim, disruption budgets and 5,000 Secrets."""

import asyncio
from contextlib import contextmanager

from ruamel.yaml import YAML

from keelwright.drill.lived_in import LivedIn
from keelwright.providers.lab.lab import labs_folder


@contextmanager
def lived_in(lab):
    """Yields a function that lists what has been lost or does not run. The webhook is served until the end."""

    async def kubeconfig():
        return YAML(typ="safe").load(labs_folder() / lab.name / "kubeconfig")

    workers = sorted(set(lab.hosts("worker")) - set(lab.hosts("control-plane")))
    tenants = LivedIn(kubeconfig, lab.address(2), workers[0] if workers else None)
    try:
        asyncio.run(tenants.install())
        yield lambda: asyncio.run(tenants.problems())
    finally:
        asyncio.run(tenants.close())
