"""A stand-in, a cluster file for it, and the provider that the file names."""

import asyncio
import os
from contextlib import contextmanager
from functools import cache, partial

import pytest
import stamina
from botocore.loaders import JSONFileLoader

from keelwright.config.loader import check
from keelwright.model.reports.events import ignore
from keelwright.model.state.cloud_inventory import Backend, Balancer, Group, PodRoute
from keelwright.plan.phases.cloud import openings
from keelwright.providers import load_provider
from tests.clouds import guard
from tests.clouds.aws_server import Aws
from tests.clouds.backing import NoMachines, host_key_of
from tests.clouds.gce_server import Gce

SERVERS = {"aws": Aws, "gce": Gce}
ALL_ROLES = ["control-plane", "etcd", "worker"]
# One in each of AWS's three subnets.
LAST_BYTES = {"cp1": 11, "cp2": 75, "cp3": 139}
# Each provider has a session of its own, which would parse EC2's API description again.
_load_once = cache(partial(JSONFileLoader.load_file, JSONFileLoader()))


def cluster_file(server, names=tuple(LAST_BYTES), prefix="10.0.0", name="shop", **settings):
    access = {"sshKeys": [host_key_of("ann")], "allowFrom": ["10.8.0.0/16"]}
    return {
        "apiVersion": "keelwright/v1",
        "kind": "Cluster",
        "name": name,
        "kubernetes": {"version": "1.34.3"},
        "provider": server.settings() | access | settings,
        "endpoint": {"mode": "external", "address": f"{prefix}.10"},
        "hosts": [{"name": each, "address": f"{prefix}.{LAST_BYTES[each]}", "roles": ALL_ROLES} for each in names],
    }


def spec_of(document, folder):
    spec, mistakes = check(document, folder)
    assert not mistakes, mistakes
    return spec


@contextmanager
def serving(kind, folder, backing=None, **options):
    """With dummy credentials in the environment, and nothing but loopback within the libraries' reach."""
    with pytest.MonkeyPatch.context() as patch:
        attempts = guard.install(patch.setattr)
        patch.setattr(JSONFileLoader, "load_file", staticmethod(_load_once))
        server = SERVERS[kind](backing or NoMachines(), **options)
        server.tried_elsewhere = attempts
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_"))]:
            patch.delenv(name)
        direct = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
        for name, value in (server.environment(folder) | {"no_proxy": direct, "NO_PROXY": direct}).items():
            patch.setenv(name, value)
        try:
            yield server
        except Exception as error:
            error.add_note(f"The stand-in's complaints: {server.errors[:5]}")
            raise
        finally:
            server.close()
    require_no_complaints(server)


def require_no_complaints(server):
    assert not server.tried_elsewhere
    assert not server.errors, "\n".join(dict.fromkeys(server.errors))


class Stage:
    def __init__(self, server, folder):
        self.server, self.weather, self.backing, self.folder = server, server.weather, server.backing, folder
        self.use()

    def use(self, *names, edit=None, **settings):
        """Another file, and a provider that remembers nothing."""
        document = cluster_file(self.server, names or ("cp1",), **settings)
        if edit:
            edit(document)
        self.spec = spec_of(document, self.folder)
        self.hosts = {host.name: host for host in self.spec.hosts}
        self.provider = load_provider(self.spec, self.folder, ignore)

    def resources(self):
        routes = [PodRoute(name, f"10.244.{index}.0/24") for index, name in enumerate(self.hosts)]
        rules = list(openings(self.spec, set(Group), has_auxiliaries=False))
        return [*rules, *routes, Balancer(self.spec.endpoint.address, 6443, 6443)], list(map(Backend, self.hosts))

    async def create(self):
        await asyncio.gather(*(self.provider.create(host, None) for host in self.spec.hosts))

    async def build(self):
        await self.create()
        for resources in self.resources():
            await self.provider.arrange(resources)

    def locate(self, name="cp1"):
        return asyncio.run(self.provider.locate([self.hosts[name]]))[name]

    def killed(self, calls, work):
        """The run ends when the cloud has carried out this many more of its calls. Returns whether it got that far."""

        async def run():
            task, loop = asyncio.ensure_future(work()), asyncio.get_running_loop()
            self.weather.kill_at = self.weather.now + calls
            self.weather.on_kill = lambda: loop.call_soon_threadsafe(task.cancel)
            await asyncio.wait([task])
            return task.cancelled() or bool(task.result())

        # It returns only when the threads of the calls under way have ended.
        was_killed = asyncio.run(run())
        self.weather.kill_at, self.weather.is_killed = None, False
        return was_killed


@contextmanager
def staged(kind, folder):
    """Waits are counted in attempts, and take no time."""
    with serving(kind, folder) as server, stamina.set_testing(True, attempts=25):
        yield Stage(server, folder)
