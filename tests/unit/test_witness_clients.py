"""The HTTP clients against scripted servers on loopback, which misbehave at chosen moments."""

import asyncio
import json
import socket
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from keelwright import pki
from keelwright.drill.witness import recorder as recording
from keelwright.drill.witness.history import IDLE_CLOSE_RACE, Listing, Outcome
from keelwright.drill.witness.http1 import Http1Client
from keelwright.drill.witness.http2 import Http2Client
from keelwright.drill.witness.keys import Keys
from keelwright.drill.witness.recorder import Recorder, accepted
from keelwright.drill.witness.routes import DirectRoute
from keelwright.drill.witness.traffic import wait_until
from keelwright.drill.witness.watch import Watch
from keelwright.drill.witness.wire import Call, Credentials, NoAnswerError
from keelwright.errors import InputError
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Trust
from keelwright.render.credentials import portable_kubeconfig

LOOPBACK = "127.0.0.1"
OK = (Outcome.OK, "")
FINE = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


class Stage:
    def __init__(self, folder):
        now = datetime.now(UTC)
        keys = pki.new_keys(now)
        pair = pki.issue_fresh(Leaf("both", Trust.KUBERNETES, "both", serves=(LOOPBACK,)), keys, now, timedelta(days=1))
        (folder / "server.pem").write_text(pair.public + pair.private)
        self.credentials = Credentials.from_kubeconfig(portable_kubeconfig("test", "", keys, "both", pair))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "server.pem")
        self._tls.set_alpn_protocols(["h2", "http/1.1"])

    @asynccontextmanager
    async def serving(self, *scripts):
        """One script for each connection that the client should make, and no more."""
        left = list(scripts)

        async def serve(reader, writer):
            try:
                await left.pop(0)(reader, writer)
            finally:
                writer.close()

        async with await asyncio.start_server(serve, LOOPBACK, 0, ssl=self._tls) as server:
            yield DirectRoute("endpoint", [server.sockets[0].getsockname()])
        assert not left


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("tls"))


async def outcome_of(client):
    """Of one try."""
    try:
        accepted(await client.send(Call("POST", "/", b"{}")))
    except NoAnswerError as error:
        return recording.outcome_of(error), error.cause
    return OK


def answering(*answers):
    async def script(reader, writer):
        for answer in answers:
            await reader.readuntil(b"{}")
            writer.write(answer)

    return script


def refusal(status, header=b""):
    return b"HTTP/1.1 %d No\r\n%sContent-Length: 0\r\n\r\n" % (status, header)


RETRY = b"Retry-After: 1\r\n"
HTTP1 = {
    "closed as it is reused": ([[FINE, b""], [FINE]], [OK, (Outcome.FAILED, IDLE_CLOSE_RACE), OK]),
    "closed at its first use": ([[b""]], [(Outcome.FAILED, "connection lost")]),
    "closed within an answer": ([[FINE, b"HTTP/1.1 2"]], [OK, (Outcome.FAILED, "connection lost")]),
    "told to close": ([[refusal(200, b"Connection: close\r\n")], [FINE]], [OK, OK]),
    "429 with Retry-After": ([[refusal(429, RETRY)]], [(Outcome.DEFERRED, "HTTP 429")]),
    "503 with Retry-After": ([[refusal(503, RETRY)]], [(Outcome.DEFERRED, "HTTP 503")]),
    "503 without": ([[refusal(503)]], [(Outcome.FAILED, "HTTP 503")]),
    "500 with Retry-After": ([[refusal(500, RETRY)]], [(Outcome.DEFERRED, "HTTP 500")]),
    "403 with Retry-After": ([[refusal(403, RETRY)]], [(Outcome.FAILED, "HTTP 403")]),
    "a date in Retry-After": (
        [[refusal(429, b"Retry-After: Fri, 01 Jan 2100 00:00:00 GMT\r\n")]],
        [(Outcome.FAILED, "HTTP 429")],
    ),
}


@pytest.mark.parametrize("case", HTTP1)
def test_kept_alive_http1(stage, case):
    connections, expected = HTTP1[case]

    async def run():
        async with stage.serving(*(answering(*answers) for answers in connections)) as route:
            client = Http1Client(route, stage.credentials.http1, keep_alive=True)
            assert [await outcome_of(client) for _ in expected] == expected
            client.close()

    asyncio.run(run())


def test_a_connection_that_was_closed_while_idle_is_no_failure(stage):
    async def run():
        closed = asyncio.Event()

        async def answer_and_close(reader, writer):
            await answering(FINE)(reader, writer)
            writer.close()
            # This returns once the client has answered the close_notify.
            await writer.wait_closed()
            closed.set()

        async with stage.serving(answer_and_close, answering(FINE)) as route:
            client = Http1Client(route, stage.credentials.http1, keep_alive=True)
            assert await outcome_of(client) == OK
            await closed.wait()
            assert await outcome_of(client) == OK
            client.close()

    asyncio.run(run())


def test_an_address_that_refuses_is_passed_over():
    async def run(addresses):
        with (await DirectRoute("endpoint", addresses).dial()).socket as connected:
            return connected.getpeername()

    with socket.socket() as deaf, socket.create_server((LOOPBACK, 0)) as listening:
        deaf.bind((LOOPBACK, 0))
        assert asyncio.run(run([deaf.getsockname(), listening.getsockname()])) == listening.getsockname()
        with pytest.raises(ConnectionRefusedError):
            asyncio.run(run([deaf.getsockname()] * 2))


class Peer:
    """The server's end of an HTTP/2 connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer, self.paths = reader, writer, []
        self.http = H2Connection(H2Configuration(client_side=False))
        self.http.initiate_connection()

    async def expect(self, requests):
        while len(self.paths) < requests and (data := await self.reader.read(65536)):
            arrived = [each for each in self.http.receive_data(data) if isinstance(each, events.RequestReceived)]
            self.paths += [dict(each.headers)[b":path"].decode() for each in arrived]
            self.flush()

    def answer(self, stream, *objects):
        self.http.send_headers(stream, [(":status", "200")])
        self.http.send_data(stream, "".join(json.dumps(each) + "\n" for each in objects).encode(), end_stream=True)
        self.flush()

    def flush(self):
        self.writer.write(self.http.data_to_send())


async def answer_one(reader, writer):
    peer = Peer(reader, writer)
    await peer.expect(1)
    peer.answer(1)
    await reader.read()


def test_after_goaway_earlier_streams_finish_and_later_ones_are_refused(stage):
    async def run():
        may_answer = asyncio.Event()

        async def go_away(reader, writer):
            peer = Peer(reader, writer)
            await peer.expect(2)
            writer.write(GoAwayFrame(last_stream_id=1).serialize())
            await may_answer.wait()
            peer.answer(1)
            await reader.read()

        async with stage.serving(go_away, answer_one) as route:
            client = Http2Client(route, stage.credentials.http2)
            first, second = (asyncio.create_task(outcome_of(client)) for _ in range(2))
            assert await second == (Outcome.REFUSED, "GOAWAY")
            assert await outcome_of(client) == OK
            may_answer.set()
            assert await first == OK
            client.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (ErrorCodes.REFUSED_STREAM, (Outcome.REFUSED, "REFUSED_STREAM")),
        (ErrorCodes.INTERNAL_ERROR, (Outcome.FAILED, "stream reset")),
    ],
)
def test_a_reset_stream_leaves_its_connection_in_use(stage, code, expected):
    async def reset(reader, writer):
        peer = Peer(reader, writer)
        await peer.expect(1)
        peer.http.reset_stream(1, code)
        peer.flush()
        await peer.expect(2)
        peer.answer(3)
        await reader.read()

    async def run():
        async with stage.serving(reset) as route:
            client = Http2Client(route, stage.credentials.http2)
            assert [await outcome_of(client), await outcome_of(client)] == [expected, OK]
            client.close()

    asyncio.run(run())


def test_a_stream_that_goaway_covers_fails_if_its_answer_never_comes(stage):
    async def vanish(reader, writer):
        await Peer(reader, writer).expect(1)
        writer.write(GoAwayFrame(last_stream_id=1).serialize())

    async def run():
        async with stage.serving(vanish, answer_one) as route:
            client = Http2Client(route, stage.credentials.http2)
            assert [await outcome_of(client), await outcome_of(client)] == [(Outcome.FAILED, "connection lost"), OK]
            client.close()

    asyncio.run(run())


def test_the_watch_resumes_where_it_was_and_lists_again_after_410(stage):
    def at(version):
        return {"metadata": {"name": "key-0", "resourceVersion": str(version)}, "data": {"value": 1, "replaced": 0}}

    answers = [
        [at(10)],
        [{"type": "MODIFIED", "object": at(11)}, {"type": "BOOKMARK", "object": at(15)}],
        [{"type": "ERROR", "object": {"code": 410}}],
        [at(20)],
    ]
    paths = []

    async def script(reader, writer):
        peer = Peer(reader, writer)
        for count, objects in enumerate(answers, 1):
            await peer.expect(count)
            peer.answer(2 * count - 1, *objects)
        await peer.expect(len(answers) + 1)
        paths.extend(peer.paths)
        await reader.read()

    async def run(recorder):
        async with stage.serving(script) as route:
            client = Http2Client(route, stage.credentials.http2)
            watching = asyncio.create_task(Watch("endpoint", client, Keys(), recorder).run())
            assert await wait_until(lambda: bool(paths), 60)
            watching.cancel()
            client.close()

    recorder = Recorder()
    asyncio.run(run(recorder))
    assert [path.partition("resourceVersion=")[2] for path in paths] == ["", "10", "15", "", "20"]
    assert [each.version if isinstance(each, Listing) else each.state.version for each in recorder.watched] == [
        10,
        11,
        20,
    ]
    assert {each.outcome for each in recorder.requests} == {Outcome.OK}


def test_a_kubeconfig_without_embedded_credentials_is_bad_input():
    with pytest.raises(InputError, match="does not embed"):
        Credentials.from_kubeconfig({"current-context": "x", "contexts": []})
