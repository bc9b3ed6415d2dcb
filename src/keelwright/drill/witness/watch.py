"""A watch that resumes from its last resourceVersion, as an informer does."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

from keelwright.drill.witness.history import Delivery, Listing, Protocol
from keelwright.drill.witness.http2 import Http2Client, Stream
from keelwright.drill.witness.keys import MALFORMED, Keys, state_of, version_of
from keelwright.drill.witness.recorder import Attempt, Recorder, accepted
from keelwright.drill.witness.wire import NoAnswerError

PAUSE_SECONDS = 0.2
_EXPIRED = 410


class Watch:
    def __init__(self, route: str, client: Http2Client, keys: Keys, recorder: Recorder) -> None:
        self._route, self._client, self._keys, self._recorder = route, client, keys, recorder
        # None means that a listing is needed.
        self._version: int | None = None

    @property
    def has_caught_up(self) -> bool:
        return self._version is not None and self._version >= self._recorder.newest_version

    async def run(self) -> None:
        while True:
            if self._version is None:
                await self._recorder.request(self._route, Protocol.HTTP2, "list", self._list)
            if self._version is not None:
                await self._watch(self._version)
            await asyncio.sleep(PAUSE_SECONDS)

    async def _list(self, _: Attempt) -> None:
        # Every page of a list has the version of the first, and only that is needed.
        answer = accepted(await self._client.send(self._keys.page()))
        self._version = version_of(json.loads(answer.body))
        self._recorder.watched.append(Listing(self._route, self._recorder.now(), self._version))

    async def _watch(self, version: int) -> None:
        events: Stream | None = None

        async def begin(_: Attempt) -> None:
            nonlocal events
            stream = await stack.enter_async_context(self._client.stream(self._keys.watch(version)))
            head = await stream.head()
            if head.status == 200:
                events = stream
            elif head.status == _EXPIRED:
                self._version = None
            else:
                accepted(await stream.whole(head))

        async with AsyncExitStack() as stack:
            await self._recorder.request(self._route, Protocol.HTTP2, "watch", begin)
            if events:
                # A watch may end at any time. What counts is that the next one leaves nothing out.
                with suppress(NoAnswerError, *MALFORMED):
                    await self._follow(events)

    async def _follow(self, events: Stream) -> None:
        unfinished = b""
        while (part := await events.part()) is not None:
            *lines, unfinished = (unfinished + part).split(b"\n")
            for event in map(json.loads, lines):
                if event["type"] == "ERROR":
                    if event["object"]["code"] == _EXPIRED:
                        self._version = None
                    return
                self._version = version_of(event["object"])
                if event["type"] != "BOOKMARK":
                    delivery = Delivery(self._route, self._recorder.now(), state_of(event["object"]))
                    self._recorder.watched.append(delivery)
