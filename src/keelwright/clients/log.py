"""What `--debug` shows, through the logger `keelwright`.

Scripts, their output, request and response bodies, headers and queries can all hold secrets, and error messages quote
them. So none of these is ever logged: a call is logged by its name and status, and an error by its type and frames.
"""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

LOG = logging.getLogger("keelwright")


@dataclass
class Call:
    status: str = ""


@contextmanager
def logged(host: str, title: str) -> Iterator[Call]:
    """Log a call's start, and then its duration with the status that the block sets or the error that ends it."""
    LOG.debug("%s: %s ...", host, title)
    call, began = Call(), time.monotonic()
    try:
        yield call
    except BaseException as error:
        call.status = call.status or type(error).__name__
        raise
    finally:
        LOG.debug("%s: %s: %s (%.3f s)", host, title, call.status or "done", time.monotonic() - began)


def log_handled(error: BaseException) -> None:
    if not LOG.isEnabledFor(logging.DEBUG):
        return
    lines: list[str] = []
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        seen.append(link)
        lines.append(f"{'caused by' if lines else 'handled'} {type(link).__name__}")
        for frame, number in traceback.walk_tb(link.__traceback__):
            lines.append(f'  File "{frame.f_code.co_filename}", line {number}, in {frame.f_code.co_name}')
        link = link.__cause__ or link.__context__
    LOG.debug("%s", "\n".join(lines))


@contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """Like `contextlib.suppress`, but the error is logged."""
    try:
        yield
    except kinds as error:
        log_handled(error)


def cause_of(error: BaseException) -> str:
    """Describe a library's error for a message. Many have no text, and then the type is all there is."""
    return f"{type(error).__name__} {error}".strip()
