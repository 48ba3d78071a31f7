"""The files of the user's project."""

from collections.abc import AsyncIterator
from typing import TypedDict, Unpack, cast

from ._download import Download
from ._endpoint import segment
from ._errors import invalid_input
from ._http import Http
from ._progress import ProgressListener
from ._session import wire_params
from ._shared_files import SharedFiles
from ._upload import FileData, upload
from .wire.files import FileEntry, FileList


class Project(TypedDict, total=False):
    profile: str | None
    cwd: str | None


class Files:
    """Made by `Client` and `Runs`. A path is from the project's top, with `/` between names."""

    def __init__(self, http: Http, profile: str | None = None) -> None:
        self._http, self._profile = http, profile
        self.shared = SharedFiles(http, profile)

    async def put(
        self,
        path: str,
        data: FileData,
        *,
        size: int | None = None,
        on_progress: ProgressListener = None,
        **project: Unpack[Project],
    ) -> FileEntry:
        """Makes or replaces a file, and its folders. If it fails, the old file stays.

        `size` is that of a stream, if you know it.
        """
        route, query = _route_of(path), self._query(project)
        return cast(FileEntry, await upload(self._http, route, query, data, size, on_progress))

    def get(
        self,
        path: str,
        *,
        offset: int = 0,
        length: int | None = None,
        on_progress: ProgressListener = None,
        **project: Unpack[Project],
    ) -> Download:
        """Is not awaited. A negative `offset` counts from the end, and takes no `length`."""
        route, query = _route_of(path), self._query(project)
        return Download(self._http, route, query, offset, length, on_progress)

    async def list(
        self,
        path: str | None = None,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        **project: Unpack[Project],
    ) -> FileList:
        """One page of a folder, by name. Its `nextCursor` is the `cursor` of the next."""
        query = self._query(project) | {"path": _checked(path), "limit": limit, "cursor": cursor}
        return cast(FileList, await self._http.call("GET", "/v1/files", query=query))

    async def all(
        self, path: str | None = None, *, limit: int | None = None, **project: Unpack[Project]
    ) -> AsyncIterator[FileEntry]:
        """All that a folder holds. Pages of `limit` are read as they are needed."""
        cursor = None
        while True:
            page = await self.list(path, limit=limit, cursor=cursor, **project)
            for entry in page["files"]:
                yield entry
            if (cursor := page.get("nextCursor")) is None:
                return

    async def delete(
        self, path: str, *, recursive: bool = False, **project: Unpack[Project]
    ) -> None:
        """A folder has to be empty, unless `recursive` is set."""
        query = self._query(project) | {"recursive": "true" if recursive else None}
        await self._http.call("DELETE", _route_of(path), query=query)

    def _query(self, project: Project) -> dict[str, object]:
        query = wire_params(project, Project.__optional_keys__, "options")
        return query | {"profile": project.get("profile") or self._profile}


def _route_of(path: str) -> str:
    names = [name for name in _checked(path).split("/") if name != "."]
    # A proxy may resolve `..`, which would lead to another route.
    if ".." in names or not any(names):
        raise invalid_input(f"{path!r} names no file inside the project")
    return "/v1/files/" + "/".join(map(segment, names))


def _checked(path: str | None) -> str:
    try:
        (path or "").encode()
    except UnicodeEncodeError:
        raise invalid_input(f"{path!r} is not valid Unicode") from None
    return path or ""
