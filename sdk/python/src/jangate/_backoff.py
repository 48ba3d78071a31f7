"""Trying again, ever more slowly, until a deadline."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._errors import JangateError, connection_lost
from ._tasks import log

T = TypeVar("T")
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 5.0
_STEADY_AFTER = 5.0


class Backoff:
    def __init__(self) -> None:
        self._delay = _FIRST_DELAY

    async def pause(self, at_most: float = _LONGEST_DELAY) -> None:
        # Jitter keeps the clients of a restarted gateway from coming back all at once.
        await asyncio.sleep(min(self._delay * random.uniform(0.5, 1), at_most))
        self._delay = min(self._delay * 2, _LONGEST_DELAY)

    async def pause_if_flapping(self, connected_at: float) -> None:
        if time.monotonic() - connected_at < _STEADY_AFTER:
            await self.pause()
        else:
            self.reset()

    def reset(self) -> None:
        self._delay = _FIRST_DELAY


async def retry(
    attempt: Callable[[], Awaitable[T]],
    seconds: float | None,
    is_transient: Callable[[JangateError], bool] = lambda error: error.retryable,
) -> T:
    """When the time is up, raises the last attempt's error."""
    backoff = Backoff()
    last_error = connection_lost(f"the gateway did not answer within {seconds} seconds")
    try:
        async with asyncio.timeout(seconds):
            while True:
                try:
                    return await attempt()
                except JangateError as error:
                    if not is_transient(error):
                        raise
                    log.info("trying again: %s", error)
                    last_error = error
                await backoff.pause()
    except TimeoutError:
        raise last_error from last_error.__cause__
