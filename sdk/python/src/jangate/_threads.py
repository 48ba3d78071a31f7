"""The user's saved conversations."""

from collections.abc import Callable
from typing import cast

from ._lease_supply import LeaseSupply
from .wire.results import ThreadListResult, ThreadReadResult, ThreadSummary


class Threads:
    def __init__(self, supply: LeaseSupply, on_deleted: Callable[[str], None]) -> None:
        self._request = supply.request
        self._on_deleted = on_deleted

    async def list(
        self, *, limit: int | None = None, cursor: str | None = None
    ) -> ThreadListResult:
        """One page, last used first. Its `nextCursor` is the `cursor` of the next."""
        page = await self._request("thread/list", {"limit": limit, "cursor": cursor})
        return cast(ThreadListResult, page)

    async def read(self, thread_id: str, *, image_data: bool = True) -> ThreadReadResult:
        """The thread with all of its messages. Without `image_data`, an image or PDF is only a hash."""
        params = {"threadId": thread_id, "imageData": image_data}
        thread: ThreadReadResult = await self._request("thread/read", params)
        while (offset := thread.get("nextOffset")) is not None:
            page = await self._request("thread/read", {**params, "offset": offset})
            thread["messages"] += page["messages"]
            thread["nextOffset"] = page.get("nextOffset")
        return thread

    async def rename(self, thread_id: str, title: str) -> ThreadSummary:
        summary = await self._request("thread/update", {"threadId": thread_id, "title": title})
        return cast(ThreadSummary, summary)

    async def delete(self, thread_id: str) -> None:
        """Deletes the thread, and closes its session."""
        await self._request("thread/delete", {"threadId": thread_id})
        self._on_deleted(thread_id)
