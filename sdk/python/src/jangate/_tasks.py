"""Runs background work and the app's functions, without blocking the loop."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import logging
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger("jangate")

_MAX_THREADS = 1024
_free_threads = threading.BoundedSemaphore(_MAX_THREADS)
# The loop holds tasks only weakly.
_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


def is_cancelling() -> bool:
    """Tells this task's cancellation from a CancelledError that the app's code let escape."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def notify(listener: Callable[[T], object] | None, news: T) -> None:
    """A listener's bug must not take the connection down."""
    try:
        if listener:
            listener(news)
    except Exception:
        log.exception("a listener failed")


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a sync or async function."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await _in_thread(lambda: function(*args, **kwargs))
    return await result if inspect.isawaitable(result) else result


def _in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    # In the loop's small executor, stuck tools would starve DNS look-ups and block the exit.
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 (the awaiting task gets it)
            # A future cannot carry StopIteration, and SystemExit would stop the loop.
            is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if is_plain else RuntimeError(repr(error)))
        finally:
            _free_threads.release()

    if not _free_threads.acquire(blocking=False):
        raise RuntimeError(f"{_MAX_THREADS} sync functions are still running")
    try:
        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    except RuntimeError:
        _free_threads.release()
        raise
    return asyncio.wrap_future(outcome)
