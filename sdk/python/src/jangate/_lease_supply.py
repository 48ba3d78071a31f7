"""Keeps a client supplied with a lease, through restarts of the gateway."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ._backoff import Backoff, retry
from ._endpoint import Endpoint
from ._errors import JangateError, NeverRanError, closed
from ._lease import Lease
from ._link import Params
from ._settings import Settings
from ._tasks import notify, spawn

T = TypeVar("T")
_TRY_ELSEWHERE = {"draining", "no_capacity"}
# Another process or the operator ended the lease on purpose, so no new one is taken.
_FINAL_ENDS = {"taken_over", "forbidden"}


class LeaseSupply:
    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self.endpoint, self.settings = endpoint, settings
        # The last is current. Earlier ones are retired, and may still be running a turn.
        self._leases: list[Lease] = []
        self._opening: asyncio.Task[Lease | JangateError] | None = None
        self._is_closed = False

    @property
    def current(self) -> Lease | None:
        lease = self._leases[-1] if self._leases else None
        return None if lease is None or lease.end or lease.is_retired else lease

    async def start(self) -> None:
        # A wrong address, a broken token function or a full quota is reported at once.
        def is_transient(error: JangateError) -> bool:
            return error.kind in _TRY_ELSEWHERE or error.kind == "unavailable"

        self.adopt(await retry(self._open, self.settings.reconnect_timeout, is_transient))

    def adopt(self, lease: Lease) -> None:
        self._leases = [*(it for it in self._leases if not it.end), lease]
        notify(self.settings.on_lease, lease.id)

    async def request(self, method: str, params: Params) -> Any:
        return await self.run(lambda lease: lease.request(method, params))

    async def run(self, work: Callable[[Lease], Awaitable[T]]) -> T:
        """Runs `work` on the current lease, and again on a new one if that one turns it away."""
        backoff, clock = Backoff(), asyncio.get_running_loop().time
        deadline = None
        while True:
            lease = await self._lease(deadline)
            try:
                return await work(lease)
            except JangateError as error:
                if not (isinstance(error, NeverRanError) or error.kind in _TRY_ELSEWHERE):
                    raise
                lease.retire()
                deadline = deadline or clock() + self.settings.reconnect_timeout
                if clock() >= deadline:
                    raise
            await backoff.pause()

    async def close(self, *, keep_lease: bool = False) -> None:
        self._is_closed = True
        if self._opening:
            self._opening.cancel()
            await asyncio.wait([self._opening])
        await asyncio.gather(*(it.close(keep_lease=keep_lease) for it in self._leases))

    async def _lease(self, deadline: float | None) -> Lease:
        if self._is_closed:
            raise closed()
        if self.current:
            return self.current
        if (end := self._leases[-1].end) and end.kind in _FINAL_ENDS:
            raise end
        # Callers that arrive together wait for one task, so that they take only one lease.
        if self._opening is None or self._opening.done():
            self._opening = spawn(self._replace(deadline))
        opening = self._opening
        await asyncio.wait([opening])
        outcome = closed() if opening.cancelled() else opening.result()
        if isinstance(outcome, JangateError):
            raise outcome
        return outcome

    async def _replace(self, deadline: float | None) -> Lease | JangateError:
        now = asyncio.get_running_loop().time()
        seconds = self.settings.reconnect_timeout if deadline is None else deadline - now
        try:
            lease = await retry(self._open, seconds)
        except JangateError as error:
            return error  # Raising would log an error if no caller is still waiting.
        self.adopt(lease)
        return lease

    async def _open(self) -> Lease:
        return await Lease.open(self.endpoint, self.settings)
