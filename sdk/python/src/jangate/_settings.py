"""The options of `connect`, and their defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from ssl import SSLContext
from typing import TypedDict

from ._link import NoticeListener


class ConnectOptions(TypedDict, total=False):
    profile: str | None
    ssl: SSLContext | None
    reconnect_timeout: float
    request_timeout: float
    max_unread_bytes: int
    on_notice: NoticeListener
    on_lease: Callable[[str], object] | None


@dataclass(frozen=True)
class Settings:
    profile: str | None = None
    ssl: SSLContext | None = None
    # The gateway's default `resume.grace`.
    reconnect_timeout: float = 120
    # Longer than `reconnect_timeout`, so that a request survives any outage that its lease does.
    request_timeout: float = 180
    max_unread_bytes: int = 256 * 1024 * 1024
    on_notice: NoticeListener = None
    on_lease: Callable[[str], object] | None = None
