"""The user's schedules, each of which starts a run at the times of a cron line."""

from collections.abc import Iterable
from typing import Unpack, cast

from ._endpoint import segment
from ._http import Http, is_outage, never_ran
from ._output import OutputSchema
from ._run_options import RunOptions, run_body
from ._tools import ToolFunction, toolbox
from .wire.messages import Content
from .wire.runs import Schedule, ScheduleList


class Schedules:
    def __init__(self, http: Http) -> None:
        self._call = http.call

    async def create(
        self,
        cron: str,
        input: Content,
        *,
        time_zone: str | None = None,
        tools: Iterable[ToolFunction] | None = None,
        output_schema: object = None,
        **options: Unpack[RunOptions],
    ) -> Schedule:
        """It is not sent again after a lost reply, since that could make two."""
        box = None if tools is None else toolbox(tools)
        schema = None if output_schema is None else OutputSchema(output_schema)
        body = {"cron": cron, "timeZone": time_zone, "run": run_body(input, options, box, schema)}
        made = await self._call(
            "POST", "/v1/schedules", body, when=lambda error: never_ran(error) and is_outage(error)
        )
        return cast(Schedule, made)

    async def get(self, schedule_id: str) -> Schedule:
        return cast(Schedule, await self._call("GET", _path(schedule_id)))

    async def list(self, *, limit: int | None = None, cursor: str | None = None) -> ScheduleList:
        """One page, newest first. Its `nextCursor` is the `cursor` of the next."""
        page = await self._call("GET", "/v1/schedules", query={"limit": limit, "cursor": cursor})
        return cast(ScheduleList, page)

    async def pause(self, schedule_id: str) -> Schedule:
        return cast(Schedule, await self._call("PATCH", _path(schedule_id), {"paused": True}))

    async def resume(self, schedule_id: str) -> Schedule:
        return cast(Schedule, await self._call("PATCH", _path(schedule_id), {"paused": False}))

    async def delete(self, schedule_id: str) -> None:
        await self._call("DELETE", _path(schedule_id))


def _path(schedule_id: str) -> str:
    return f"/v1/schedules/{segment(schedule_id)}"
