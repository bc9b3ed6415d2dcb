"""Steps that must not be cut short by each other's failure."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keelwright.errors import KeelwrightError

_POLL_SECONDS = 0.05


class Siblings:
    """A round cancels all its steps at the first error. So one that fails waits for the others, and speaks for all."""

    def __init__(self) -> None:
        self._running = 0
        self._errors: list[KeelwrightError] = []

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        self._running += 1
        try:
            yield
        except KeelwrightError as error:
            self._errors.append(error)
        else:
            return
        finally:
            self._running -= 1
        errors = self._errors
        while self._running:
            await asyncio.sleep(_POLL_SECONDS)
        self._errors = []
        raise KeelwrightError("\n".join(each.message for each in errors), errors[0].remedy, code=errors[0].code)
