"""The witness against a real etcd and kube-apiserver on loopback."""

import asyncio
import time

import pytest
from pydantic import TypeAdapter

from keelwright.clients.ssh.connection import Connection, asyncssh
from keelwright.drill.witness.history import History, Protocol, to_json
from keelwright.drill.witness.judge import judge
from keelwright.drill.witness.keys import KEYS
from keelwright.drill.witness.routes import DirectRoute
from keelwright.drill.witness.run import witness
from keelwright.drill.witness.wiring import NodeRoute
from keelwright.errors import UnreachableError
from tests.contract.bare_api import CONFIG_MAPS, LOOPBACK, free_ports, serving_api


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving_api(tmp_path_factory.mktemp("api")) as api:
        yield api


async def nothing():
    return 0


def witnessed_with_a_node(api, action):
    """The second route leads through an SSH server. `action` is given the connection to that."""

    class Forwarder(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

        def connection_requested(self, host, port, *origin):
            return (host, port) == (LOOPBACK, api.port)

    async def pretend_shell(process):
        await process.stdin.readuntil("\n}\n")
        process.stdout.write("--keelwright-begins--\n")
        await process.stdin.read()
        process.exit(0)

    async def run():
        key = asyncssh.generate_private_key("ssh-ed25519")
        serving = {"server_factory": Forwarder, "server_host_keys": [key], "process_factory": pretend_shell}
        alone = {"known_hosts": None, "config": None, "client_keys": None, "agent_path": None, "username": "root"}
        async with (
            asyncssh.listen(LOOPBACK, 0, **serving) as server,
            asyncssh.connect(LOOPBACK, server.get_port(), **alone) as ssh,
        ):
            routes = [api.route(), NodeRoute("service", Connection("w1", ssh), (LOOPBACK, api.port))]
            return await witness(routes, api.credentials, lambda: action(ssh))

    return asyncio.run(run())


def test_a_quiet_run_is_clean_and_uses_every_protocol_on_every_route(api):
    history = witnessed_with_a_node(api, lambda ssh: nothing())
    report = judge(history)
    assert report.passed, (report.incidents, report.troubles)
    for figures in report.routes.values():
        assert all(figures.acknowledged_by_protocol[protocol] for protocol in Protocol)
        assert figures.reads
        assert figures.events
    assert len(history.final) == KEYS
    assert TypeAdapter(History).validate_json(to_json(history)) == history
    assert api.leftovers() == []


def test_a_lost_ssh_connection_is_the_witness_s_own_trouble(api):
    async def hang_up(ssh):
        ssh.abort()
        return 0

    report = judge(witnessed_with_a_node(api, hang_up))
    assert [(each.route, "SSH" in each.message) for each in report.troubles] == [("service", True)]
    assert (report.passed, report.failed, report.lost, report.missed_events) == (False, 0, 0, 0)


def test_a_write_that_is_undone_behind_its_back_is_lost(api):
    def undo_one():
        written = next(each for each in api.leftovers() if each["data"]["value"] != "0")
        blank = [{"op": "replace", "path": "/data", "value": {"value": "0", "replaced": "0"}}]
        path = f"{CONFIG_MAPS}/{written['metadata']['name']}"
        api.http.patch(path, json=blank, headers={"Content-Type": "application/json-patch+json"}).raise_for_status()
        return 0

    report = judge(asyncio.run(witness([api.route()], api.credentials, lambda: asyncio.to_thread(undo_one))))
    assert report.lost
    assert not report.passed


def test_the_action_does_not_run_unless_every_route_works(api):
    async def never():
        pytest.fail("the action ran")

    routes = [api.route(), DirectRoute("service", [(LOOPBACK, *free_ports(1))])]
    with pytest.raises(UnreachableError, match="service: cannot connect: Connection refused"):
        asyncio.run(witness(routes, api.credentials, never, timeout=0))
    assert api.leftovers() == []


def test_a_killed_server_fails_requests_and_loses_nothing(api):
    def kill_and_start():
        api.kill_server()
        # A new server listens almost at once, and clients would merely wait for it.
        time.sleep(1)
        api.start_server()
        return 0

    report = judge(asyncio.run(witness([api.route()], api.credentials, lambda: asyncio.to_thread(kill_and_start))))
    assert not report.passed
    assert report.failed == sum(each.count for each in report.failures) > 0
    assert (report.lost, report.stale_reads, report.missed_events, report.reordered_events) == (0, 0, 0, 0)
    assert report.troubles == ()
    assert api.leftovers() == []
