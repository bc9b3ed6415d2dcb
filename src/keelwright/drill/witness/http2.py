"""An HTTP/2 client that treats its connections as Go's transport does, but never repeats a request."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from h2 import events
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error

from keelwright.drill.witness.routes import Route
from keelwright.drill.witness.wire import (
    TIMEOUT_SECONDS,
    Answer,
    Call,
    NoAnswerError,
    RefusedStreamError,
    Wire,
    describe,
    open_wire,
    retry_after_in,
)

# client-go's health check: a ping after so much silence, and so long for any reply.
PING_AFTER_SECONDS, PING_TIMEOUT_SECONDS = 30, 15
_FRAME_HEADER_BYTES, _GOAWAY, _STREAM_ID_MASK = 9, 7, 0x7FFFFFFF


class Stream:
    """One answer as it arrives: its head, then its body in parts."""

    def __init__(self) -> None:
        # None is the end.
        self.arrived: asyncio.Queue[Answer | bytes | NoAnswerError | None] = asyncio.Queue()

    async def head(self) -> Answer:
        first = await self._next()
        if not isinstance(first, Answer):
            raise NoAnswerError("protocol error", "an answer without headers")
        return first

    async def part(self) -> bytes | None:
        part = await self._next()
        return part if isinstance(part, bytes) else None

    async def whole(self, head: Answer) -> Answer:
        body = bytearray()
        while (part := await self.part()) is not None:
            body += part
        return Answer(head.status, head.retry_after, bytes(body))

    async def _next(self) -> Answer | bytes | None:
        item = await self.arrived.get()
        if isinstance(item, NoAnswerError):
            raise item
        return item


class Http2Client:
    """All requests share one connection, until that is closed, full or told to go away."""

    def __init__(self, route: Route, tls: ssl.SSLContext) -> None:
        self._route, self._tls = route, tls
        self._connections: list[_Connection] = []
        self._dialling: asyncio.Task[_Connection | NoAnswerError] | None = None

    async def send(self, call: Call) -> Answer:
        async with self.stream(call) as stream:
            return await stream.whole(await stream.head())

    @asynccontextmanager
    async def stream(self, call: Call) -> AsyncIterator[Stream]:
        connection = await self._connection_for(call)
        number, stream = connection.begin(call)
        try:
            yield stream
        finally:
            connection.finish(number)

    def close(self) -> None:
        """Ends what is under way. A later request dials anew."""
        if self._dialling:
            self._dialling.cancel()
            self._dialling = None
        while self._connections:
            self._connections.pop().close("connection lost", "closed by the witness")

    async def _connection_for(self, call: Call) -> "_Connection":
        self._connections = [each for each in self._connections if not each.is_closed]
        for connection in self._connections:
            if connection.can_take(call):
                return connection
        if not self._dialling or self._dialling.done():
            self._dialling = asyncio.create_task(self._dial())
        dialled = await asyncio.shield(self._dialling)
        if isinstance(dialled, NoAnswerError):
            raise NoAnswerError(dialled.cause, dialled.detail)
        # More requests may have waited for it than it has room for.
        return dialled if dialled.is_closed or dialled.can_take(call) else await self._connection_for(call)

    async def _dial(self) -> "_Connection | NoAnswerError":
        """The error is returned, since all who waited for it may have timed out."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                wire = await open_wire(self._route, self._tls)
        except TimeoutError:
            return NoAnswerError("timeout", "while connecting")
        except NoAnswerError as error:
            return error
        tls = wire.writer.get_extra_info("ssl_object")
        if tls and tls.selected_alpn_protocol() != "h2":
            wire.close()
            return NoAnswerError("protocol error", "the server does not offer HTTP/2")
        self._connections.append(_Connection(wire))
        return self._connections[-1]


class _Connection:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._streams: dict[int, Stream] = {}
        self._going_away = False
        self._http = H2Connection()
        self._http.initiate_connection()
        self._flush()
        self._listening = asyncio.create_task(self._listen())

    @property
    def is_closed(self) -> bool:
        return self._wire.is_closed

    def can_take(self, call: Call) -> bool:
        has_room = len(self._streams) < self._http.remote_settings.max_concurrent_streams
        return has_room and not self._going_away and len(call.body) <= self._http.outbound_flow_control_window

    def begin(self, call: Call) -> tuple[int, Stream]:
        if self.is_closed:
            raise NoAnswerError("connection lost", "closed before its first request")
        number = self._http.get_next_available_stream_id()
        target = [(":method", call.method), (":scheme", "https"), (":authority", self._wire.server_name)]
        try:
            self._http.send_headers(number, [*target, (":path", call.path), *call.headers], end_stream=not call.body)
            if call.body:
                self._http.send_data(number, call.body, end_stream=True)
        except H2Error as error:
            self.close("protocol error", str(error))
            raise NoAnswerError("protocol error", str(error)) from error
        self._flush()
        self._streams[number] = Stream()
        return number, self._streams[number]

    def finish(self, number: int) -> None:
        if self._streams.pop(number, None):
            with suppress(H2Error):
                self._http.reset_stream(number, ErrorCodes.CANCEL)
            self._flush()
        self._leave_if_drained()

    def close(self, cause: str, detail: str) -> None:
        for number in list(self._streams):
            self._end(number, NoAnswerError(cause, detail))
        self._wire.close()
        self._listening.cancel()

    async def _listen(self) -> None:
        unparsed = b""
        try:
            while data := await self._read():
                unparsed += data
                while len(unparsed) >= (size := _FRAME_HEADER_BYTES + int.from_bytes(unparsed[:3])):
                    self._receive(unparsed[:size])
                    unparsed = unparsed[size:]
                self._flush()
            self.close("connection lost", "closed by the peer")
        except TimeoutError:
            self.close("connection lost", "no answer to a ping")
        except OSError as error:
            self.close("connection lost", describe(error))
        except (H2Error, KeyError, ValueError) as error:
            self.close("protocol error", str(error))

    async def _read(self) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(PING_AFTER_SECONDS):
                return await self._wire.reader.read(65536)
        self._http.ping(bytes(8))
        self._flush()
        async with asyncio.timeout(PING_TIMEOUT_SECONDS):
            return await self._wire.reader.read(65536)

    def _receive(self, frame: bytes) -> None:
        # h2 takes a GOAWAY for the end of the connection, and would reject the answers that are still due.
        if frame[3] == _GOAWAY:
            self._go_away(int.from_bytes(frame[_FRAME_HEADER_BYTES:][:4]) & _STREAM_ID_MASK)
            return
        for event in self._http.receive_data(frame):
            match event:
                case events.ResponseReceived(stream_id=number, headers=headers):
                    self._pass_on(number, Answer(int(dict(headers)[b":status"]), retry_after_in(headers)))
                case events.DataReceived(stream_id=number, data=data):
                    self._http.acknowledge_received_data(event.flow_controlled_length, number)
                    self._pass_on(number, data)
                case events.StreamEnded(stream_id=number):
                    self._end(number, None)
                case events.StreamReset(stream_id=number, error_code=ErrorCodes.REFUSED_STREAM):
                    self._end(number, RefusedStreamError("REFUSED_STREAM"))
                case events.StreamReset(stream_id=number, error_code=code):
                    self._end(number, NoAnswerError("stream reset", getattr(code, "name", str(code))))

    def _go_away(self, last_processed: int) -> None:
        self._going_away = True
        for number in [each for each in self._streams if each > last_processed]:
            self._end(number, RefusedStreamError("GOAWAY"))
        self._leave_if_drained()

    def _leave_if_drained(self) -> None:
        if self._going_away and not self._streams:
            self.close("connection lost", "after GOAWAY")

    def _pass_on(self, number: int, item: Answer | bytes) -> None:
        if number in self._streams:
            self._streams[number].arrived.put_nowait(item)

    def _end(self, number: int, error: NoAnswerError | None) -> None:
        if stream := self._streams.pop(number, None):
            stream.arrived.put_nowait(error)

    def _flush(self) -> None:
        if (data := self._http.data_to_send()) and not self._wire.writer.is_closing():
            self._wire.writer.write(data)
