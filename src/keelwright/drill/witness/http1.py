"""An HTTP/1.1 client that never repeats a request."""

import ssl

import h11

from keelwright.drill.witness.history import IDLE_CLOSE_RACE
from keelwright.drill.witness.routes import Route
from keelwright.drill.witness.wire import Answer, Call, NoAnswerError, Wire, describe, open_wire, retry_after_in


class Http1Client:
    """With `keep_alive` it reuses an idle connection. Without, each request has a connection of its own."""

    def __init__(self, route: Route, tls: ssl.SSLContext, *, keep_alive: bool) -> None:
        self._route, self._tls, self._keep_alive = route, tls, keep_alive
        self._idle: list[_Connection] = []

    async def send(self, call: Call) -> Answer:
        connection = self._take_idle() or _Connection(await open_wire(self._route, self._tls))
        try:
            return await connection.exchange(call, self._keep_alive)
        finally:
            if connection.make_ready_for_next():
                self._idle.append(connection)
            else:
                connection.wire.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().wire.close()

    def _take_idle(self) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            if not connection.wire.is_closed:
                return connection
            connection.wire.close()
        return None


class _Connection:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._http = h11.Connection(h11.CLIENT)
        # From a finished exchange until the first byte of the next answer.
        self._may_race = False

    async def exchange(self, call: Call, keep_alive: bool) -> Answer:
        headers = [("host", self.wire.server_name), *call.headers, *([] if keep_alive else [("connection", "close")])]
        request = h11.Request(method=call.method, target=call.path, headers=headers)
        parts = self._http.send(request), self._http.send(h11.Data(call.body)), self._http.send(h11.EndOfMessage())
        self.wire.writer.write(b"".join(part or b"" for part in parts))
        try:
            return await self._answer()
        except OSError as error:
            raise self._loss(describe(error)) from error
        except h11.RemoteProtocolError as error:
            if self.wire.reader.at_eof():
                raise self._loss("closed by the peer") from error
            raise NoAnswerError("protocol error", str(error)) from error

    def make_ready_for_next(self) -> bool:
        if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self._http.start_next_cycle()
        self._may_race = True
        return True

    async def _answer(self) -> Answer:
        status, retry_after, body = 0, None, bytearray()
        while True:
            match self._http.next_event():
                case h11.NEED_DATA:
                    data = await self.wire.reader.read(65536)
                    self._may_race &= not data
                    self._http.receive_data(data)
                case h11.Response(status_code=status, headers=headers):
                    retry_after = retry_after_in(headers)
                case h11.Data(data=part):
                    body += part
                case h11.EndOfMessage():
                    return Answer(status, retry_after, bytes(body))

    def _loss(self, detail: str) -> NoAnswerError:
        return NoAnswerError(IDLE_CLOSE_RACE if self._may_race else "connection lost", detail)
