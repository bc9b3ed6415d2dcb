"""All that the witness saw, as plain data. Times are seconds since its traffic began.

The traffic works on a fixed set of keys. A write swaps its own number in for a key's value and keeps the
value that it replaced, so the writes to a key form a chain that can be followed back from its last state.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, TypeAdapter, with_config
from pydantic.alias_generators import to_camel

# The value of a key before its first write. Writes are numbered from 1.
UNWRITTEN = 0
# The cause of a failure on a kept-alive connection that ended between the request and the answer's first byte.
IDLE_CLOSE_RACE = "idle close race"
# The route on which a pod calls a Service of two replicas. It has no writes and no watch.
POD_ROUTE = "pod"
# The cause of a call that could not be made, because the calling pod itself did not answer.
NO_CLIENT_POD = "client pod is down"


class Protocol(StrEnum):
    HTTP2 = "http2"
    KEPT_ALIVE = "http1-kept-alive"
    ONE_SHOT = "http1-one-shot"


class Outcome(StrEnum):
    OK = "ok"
    FAILED = "failed"
    # 429 or 5xx with Retry-After. This and the next are tries, after which the request was sent again.
    DEFERRED = "deferred"
    # An HTTP/2 stream that the server says it never processed.
    REFUSED = "refused"


Verb = Literal["write", "read", "list", "watch", "call"]


@dataclass(frozen=True, slots=True)
class State:
    """A key at one resourceVersion."""

    key: int
    version: int
    value: int
    replaced: int


@dataclass(frozen=True, slots=True)
class Request:
    """A write that is not OK has an unknown fate. A watch request ends when its answer begins.

    A request that was sent again has an entry for each try, and the last one begins when the first did.
    """

    route: str
    protocol: Protocol
    verb: Verb
    began: float
    ended: float
    outcome: Outcome
    cause: str = ""
    # The error text from the server or the operating system.
    detail: str = ""
    key: int | None = None
    value: int | None = None
    answer: State | None = None


@dataclass(frozen=True, slots=True)
class Delivery:
    """An event of a route's watch."""

    route: str
    at: float
    state: State


@dataclass(frozen=True, slots=True)
class Listing:
    """A route's watch starts from this version: at first, and again after each 410."""

    route: str
    at: float
    version: int


@dataclass(frozen=True)
class Trouble:
    """A problem of the witness itself. If it names a route, that route saw nothing after `at`."""

    at: float
    message: str
    route: str | None = None


@dataclass(frozen=True)
class Span:
    began: float
    seconds: float


@with_config(ConfigDict(alias_generator=to_camel, validate_by_name=True))
@dataclass(frozen=True, kw_only=True)
class History:
    format: Literal[1] = 1
    timeout_seconds: float
    routes: tuple[str, ...]
    command: Span
    exit_code: int
    # No request began after this.
    stopped: float
    # The longest that the witness itself was kept from running.
    longest_stall: Span
    requests: tuple[Request, ...]
    # In the order of arrival.
    watched: tuple[Delivery | Listing, ...]
    # None if no route could read the keys back.
    final: tuple[State, ...] | None
    troubles: tuple[Trouble, ...] = ()
    # Why there is no pod route.
    pod_traffic_skipped: str | None = None


def to_json(history: History) -> bytes:
    return TypeAdapter(History).dump_json(history, by_alias=True)
