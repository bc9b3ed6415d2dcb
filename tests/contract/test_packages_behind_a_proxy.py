"""The real apt on a host whose only way to its mirror is the cluster file's `httpProxy`."""

import asyncio
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from keelwright.artifacts.sources.os_packages import make_repository
from keelwright.errors import KeelwrightError
from keelwright.execute.host.os_packages import install_packages
from keelwright.model import paths
from keelwright.model.state.snapshot import Facts, HostState, Snapshot
from keelwright.plan.context import PlanContext
from keelwright.plan.phases.nodes.os_packages import installations
from tests.contract.company_servers import PROXY_PASSWORD, running_proxy
from tests.contract.test_bundle_delivery import APT_WITH_ONE_PACKAGE
from tests.unit import samples

MIRROR = "mirror.test"
PACKAGE = """
rm /etc/apt/apt.conf.d/release /etc/apt/sources.list.d/own.list
mkdir -p -m 755 /opt/tool /opt/tool/DEBIAN; cd /opt
printf 'Package: tool\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: a\\n' >tool/DEBIAN/control
dpkg-deb --build tool
"""


@pytest.fixture
def mirror(host, tmp_path):
    """Its port. The host itself can resolve no name."""
    host.run(f"{APT_WITH_ONE_PACKAGE}{PACKAGE}mkdir -p {paths.RUN}; echo 'hosts: files' >/etc/nsswitch.conf")
    shutil.copy(host.path("/opt/tool.deb"), tmp_path)
    asyncio.run(make_repository(tmp_path, tmp_path / "served"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port
        server.shutdown()


def install(host, source, **proxy):
    async def run():
        async with host.login() as shell:
            context = SimpleNamespace(change=lambda _, *words, **how: shell.run(*words, **how))
            await install_packages(context, step)

    host.put("/etc/apt/sources.list", f"deb [trusted=yes] http://{source}/ ./\n")
    host.put("/etc/apt/apt.conf.d/quick", 'Acquire::Retries::Delay "false";\n')
    record = samples.record(packages=["tool"], httpProxy=proxy)
    hosts = {each.name: HostState(facts=Facts(package_manager="apt")) for each in record.spec.hosts}
    step = next(installations(PlanContext(record, Snapshot(samples.NOW, hosts))))
    assert PROXY_PASSWORD not in repr(step)
    asyncio.run(run())
    return host.run("dpkg-query -W -f '${Status}' tool")


@pytest.mark.parametrize("server", [MIRROR, "127.0.0.1"])
def test_a_name_goes_through_the_proxy_and_an_address_does_not(host, mirror, tmp_path, server):
    with running_proxy(tmp_path, {MIRROR: "127.0.0.1"}) as proxy:
        assert install(host, f"{server}:{mirror}", http=proxy.url) == "install ok installed"
        assert ("tool.deb" in proxy.log.read_text()) == (server == MIRROR)


def test_a_mirror_that_the_proxy_does_not_reach_is_named_in_no_proxy_as_the_error_says(host, mirror, tmp_path):
    host.put("/etc/hosts", "127.0.0.1 inside.test\n")
    with running_proxy(tmp_path, {MIRROR: "127.0.0.1"}) as proxy:
        with pytest.raises(KeelwrightError) as raised:
            install(host, f"inside.test:{mirror}", http=proxy.url)
        assert "httpProxy.noProxy" in raised.value.remedy and PROXY_PASSWORD not in raised.value.message
        assert install(host, f"inside.test:{mirror}", http=proxy.url, noProxy=["inside.test"]) == "install ok installed"
