"""Which calls from the witness's pod say something about the Service."""

import asyncio
import socket

import pytest

from keelwright.drill.witness.history import NO_CLIENT_POD
from keelwright.drill.witness.pod_traffic import ClientNode, PodTraffic
from keelwright.drill.witness.recorder import Recorder
from keelwright.drill.witness.routes import Line

OLD, NEW = ("192.0.2.1", 8080), ("192.0.2.2", 8080)


@pytest.mark.parametrize(("moves", "cause"), [(True, NO_CLIENT_POD), (False, "connection lost")])
def test_a_call_to_the_address_of_a_replaced_client_pod_is_not_held_against_the_service(moves, cause):
    """The node gives up on the old address after seconds, by which time the new pod answers at another."""
    dialled, far_ends = [], []

    class Route:
        def __init__(self, address):
            self._address = address

        async def dial(self):
            dialled.append(self._address)
            near, far = socket.socketpair()
            far_ends.append(far)
            traffic._client = NEW if moves else OLD
            if len(dialled) > 1 and self._address == traffic._client:
                far.sendall(b"HTTP/1.0 200 OK\r\n\r\nup")
            far.shutdown(socket.SHUT_WR)
            return Line(near, "")

    traffic, recorder = PodTraffic(ClientNode("w1", Route), None, "run"), Recorder()
    traffic._client = OLD
    asyncio.run(traffic._call(recorder))
    for each in far_ends:
        each.close()
    assert [each.cause for each in recorder.requests] == [cause]
