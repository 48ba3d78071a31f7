"""The copies that agents have handed to the user with `share_file`."""

from ._download import Download
from ._endpoint import segment
from ._http import Http, Query
from ._progress import ProgressListener
from .wire.events import Event
from .wire.files import FileLink
from .wire.messages import SharedFile
from .wire.runs import Output as RunRecord


def shared_file_of(event: Event | RunRecord) -> SharedFile | None:
    """The file that an event shares, also from within a subagent."""
    if event["type"] == "subagent":
        return shared_file_of(event["event"])
    return event if event["type"] == "file" else None


class SharedFiles:
    def __init__(self, http: Http, profile: str | None) -> None:
        self._http, self._profile = http, profile

    async def link(self, file_id: str, *, profile: str | None = None) -> FileLink:
        """An address that needs no token, for five minutes."""
        route = f"{_route_of(file_id)}/link"
        link: FileLink = await self._http.call("POST", route, query=self._query(profile))
        if link["url"].startswith("/"):
            link["url"] = self._http.url(link["url"])
        return link

    def download(
        self,
        file_id: str,
        *,
        offset: int = 0,
        length: int | None = None,
        on_progress: ProgressListener = None,
        profile: str | None = None,
    ) -> Download:
        """Is not awaited. It works as `Files.get` does."""
        route, query = _route_of(file_id), self._query(profile)
        return Download(self._http, route, query, offset, length, on_progress)

    async def delete(self, file_id: str, *, profile: str | None = None) -> None:
        await self._http.call("DELETE", _route_of(file_id), query=self._query(profile))

    def _query(self, profile: str | None) -> Query:
        return {"profile": profile or self._profile}


def _route_of(file_id: str) -> str:
    return f"/v1/shared-files/{segment(file_id)}"
