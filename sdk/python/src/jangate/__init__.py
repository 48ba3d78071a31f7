"""The asyncio client of jangate, a gateway for AI agents."""

from ._calls import PermissionHandler, PermissionPrompt
from ._client import Client, connect
from ._endpoint import Token
from ._errors import JangateError
from ._session import Session, SessionOptions
from ._settings import ConnectOptions
from ._takeover import Takeover, take_over
from ._threads import Threads
from ._tool_host import ToolHost, serve_tools
from ._tools import ToolContext, ToolResult, tool
from ._transcript import TurnResult
from ._turn import Turn
from ._version import __version__
from .wire.events import Event
from .wire.messages import Content, Message
from .wire.notifications import Caller, Notice
from .wire.params import Decision

__all__ = [
    "Caller",
    "Client",
    "ConnectOptions",
    "Content",
    "Decision",
    "Event",
    "JangateError",
    "Message",
    "Notice",
    "PermissionHandler",
    "PermissionPrompt",
    "Session",
    "SessionOptions",
    "Takeover",
    "Threads",
    "Token",
    "ToolContext",
    "ToolHost",
    "ToolResult",
    "Turn",
    "TurnResult",
    "__version__",
    "connect",
    "serve_tools",
    "take_over",
    "tool",
]
