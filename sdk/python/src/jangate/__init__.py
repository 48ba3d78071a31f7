"""The asyncio client of jangate, a gateway for AI agents."""

from ._act_as import act_as
from ._api_keys import ApiKeys
from ._client import Client, connect
from ._download import Download
from ._endpoint import Token
from ._errors import InvalidOutputError, JangateError, RunCancelledError, RunFailedError
from ._files import Files
from ._permissions import Denial, PermissionHandler, PermissionPrompt
from ._progress import Progress
from ._run import Run, RunResult
from ._run_options import RunOptions
from ._run_stream import RunStream
from ._runs import RunPage, Runs
from ._schedules import Schedules
from ._session import MessageCount, ModelSettings, Session, SessionOptions
from ._settings import ConnectOptions
from ._shared_files import SharedFiles
from ._takeover import Takeover, take_over
from ._threads import Threads
from ._tool_host import ToolHost, serve_tools
from ._tools import ToolContext, ToolError, ToolResult, tool
from ._transcript import TurnResult
from ._turn import Turn
from ._upload import FileData
from ._version import __version__
from .wire.api_keys import ApiKey, NewApiKey
from .wire.events import Event, PlanEntry
from .wire.files import FileEntry
from .wire.me import Me
from .wire.messages import (
    CallStatus,
    Content,
    EarlierCall,
    Message,
    SharedFile,
    ThreadMessage,
    TurnEnd,
)
from .wire.notifications import Caller, Notice
from .wire.params import Decision, HistoryChange
from .wire.runs import Output as RunRecord
from .wire.runs import Run as RunState
from .wire.runs import RunStatus, Schedule

__all__ = [
    "ApiKey",
    "ApiKeys",
    "CallStatus",
    "Caller",
    "Client",
    "ConnectOptions",
    "Content",
    "Decision",
    "Denial",
    "Download",
    "EarlierCall",
    "Event",
    "FileData",
    "FileEntry",
    "Files",
    "HistoryChange",
    "InvalidOutputError",
    "JangateError",
    "Me",
    "Message",
    "MessageCount",
    "ModelSettings",
    "NewApiKey",
    "Notice",
    "PermissionHandler",
    "PermissionPrompt",
    "PlanEntry",
    "Progress",
    "Run",
    "RunCancelledError",
    "RunFailedError",
    "RunOptions",
    "RunPage",
    "RunRecord",
    "RunResult",
    "RunState",
    "RunStatus",
    "RunStream",
    "Runs",
    "Schedule",
    "Schedules",
    "Session",
    "SessionOptions",
    "SharedFile",
    "SharedFiles",
    "Takeover",
    "ThreadMessage",
    "Threads",
    "Token",
    "ToolContext",
    "ToolError",
    "ToolHost",
    "ToolResult",
    "Turn",
    "TurnEnd",
    "TurnResult",
    "__version__",
    "act_as",
    "connect",
    "serve_tools",
    "take_over",
    "tool",
]
