"""How far an upload or a download has come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Progress:
    # In bytes.
    loaded: int
    # None where it is not known.
    total: int | None


ProgressListener: TypeAlias = Callable[[Progress], object] | None
