"""Plays one scenario. sdk/scenarios/README.md describes the format."""

import asyncio
import inspect
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from websockets.asyncio.client import ClientConnection

import jangate
from gateway import Gateway
from patterns import expand, matches, snake_case
from proxy import Proxy
from run_verbs import run_verbs
from support import Gate, contents, failure_of, text_of

Fields: TypeAlias = dict[str, Any]


class Callback:
    """A tool or a permission handler."""

    def __init__(self, key: str, spec: Fields) -> None:
        self.calls: list[Any] = []
        self.keys: list[str] = []
        self.gate, self._spec = Gate(), spec
        if not spec.get("holds"):
            self.gate.opened.set()

        async def run(context: jangate.ToolContext, **arguments: Any) -> Any:
            self.keys.append(context.idempotency_key)
            return await self.run(arguments, context)

        traits = {it: spec.get(it) for it in ("capability", "idempotent")}
        self.tool = jangate.tool(name=spec.get("name", key), parameters={}, **traits)(run)

    async def run(self, given: Any, context: Any = None) -> Any:
        self.calls.append(given)
        await self.gate.wait()
        match self._spec:
            case {"throws": text}:
                raise OSError(text)
            case {"refuses": text}:
                raise jangate.ToolError(text)
            case {"denies": reason}:
                return jangate.Denial(reason)
            case {"echoes": what}:
                return context.caller["subject"] if what == "caller" else given
            case {"parts": parts}:
                return jangate.ToolResult(parts)
        return self._spec.get("returns")


@dataclass
class Wiring:
    """What belongs to one client or tool host."""

    proxy: Proxy
    stack: AsyncExitStack
    notices: list[jangate.Notice] = field(default_factory=list)


class Player:
    def __init__(
        self,
        scenario: Fields,
        values: Fields,
        home: Path,
        stack: AsyncExitStack,
        log: pytest.LogCaptureFixture,
    ) -> None:
        self._scenario, self._stack, self._log = scenario, stack, log
        self._named: Fields = expand(values, {})
        specs = expand(scenario.get("callbacks", {}), self._named)
        self._callbacks = {key: Callback(key, spec) for key, spec in specs.items()}
        self._new_gateway = partial(
            Gateway, home, "", scenario.get("scripted", False), **scenario.get("settings", {})
        )
        # What a step acts on if it has no `of`. A peer is a client or a tool host.
        self._newest: Fields = {"gateway": stack.enter_context(self._new_gateway())}
        self._usual_token = self._newest["gateway"].token()
        self._wiring: dict[object, Wiring] = {}
        self._requests: list[tuple[int, Fields]] = []
        self._step: Fields = {}

    def record_requests(self, monkeypatch: pytest.MonkeyPatch) -> None:
        send = ClientConnection.send

        async def record(socket: ClientConnection, frame: bytes, text: bool) -> None:
            self._requests.append((socket.remote_address[1], json.loads(frame)))
            await send(socket, frame, text=text)

        monkeypatch.setattr(ClientConnection, "send", record)

    async def play(self) -> None:
        first = {"connect": self._scenario.get("client", {}), "as": "client"}
        if "runs" in self._scenario:
            first = {"runs": self._scenario["runs"], "as": "runs"}
        for written in [first, *self._scenario["steps"]]:
            if written.get("only", "python") != "python":
                continue
            step = self._step = expand(written, self._named)
            verb, argument = next(iter(step.items()))
            act = partial(self._act, verb, argument)
            try:
                result = (
                    asyncio.ensure_future(act())
                    if "background" in step
                    else await _check(act, step)
                )
            except BaseException as error:
                error.add_note(f"in the step {written}")
                raise
            if "as" in step:
                self._named[step["as"]] = result

    def _act(self, verb: str, argument: Any) -> Awaitable[Any]:
        """Picks the step's target at once, so that a step in the background gets its own."""
        result = self._dispatch(verb, argument, self._options(self._step.get("with", {})))
        return result if inspect.isawaitable(result) else asyncio.sleep(0, result)

    def _dispatch(self, verb: str, argument: Any, options: Fields) -> Any:
        client, session, turn = (partial(self._the, it) for it in ("client", "session", "turn"))

        def proxy() -> Proxy:
            return self._wiring[self._the("peer")].proxy

        verbs: dict[str, Callable[[], Any]] = {
            "connect": lambda: self._keep("client", self._open(jangate.connect, argument)),
            "takeOver": lambda: self._take_over(client(), argument),
            "close": lambda: client().close(),
            "notices": lambda: self._wiring[client()].notices,
            "me": lambda: client().me(),
            "request": lambda: client().request(argument, self._step.get("with")),
            "list": lambda: client().threads.list(**argument),
            "read": lambda: client().threads.read(argument, **options),
            "contents": lambda: contents(client(), argument),
            "rename": lambda: client().threads.rename(argument, **options),
            "delete": lambda: client().threads.delete(argument),
            "session": lambda: self._keep("session", client().session(**self._options(argument))),
            "resumeSession": lambda: self._keep(
                "session", client().resume_session(argument, **options)
            ),
            "send": lambda: self._keep("turn", session().send(argument, **options)),
            "say": lambda: text_of(session().send(argument, **options)),
            "toolResult": lambda: _tool_result(session().send(argument, **options)),
            "setModel": lambda: session().set_model(argument),
            "setHistory": lambda: _set_history(session(), argument),
            "closeSession": lambda: session().close(),
            "result": lambda: turn().result(),
            "output": lambda: turn().output(),
            "events": lambda: _events(turn(), argument),
            "until": lambda: anext(it async for it in turn() if it["type"] == argument),
            "abort": lambda: turn().abort(),
            "steer": lambda: turn().steer(argument),
            "runs": lambda: self._keep("runs", self._open(jangate.Runs, argument)),
            **run_verbs(argument, options, self._the, self._keep),
            "serve": lambda: self._keep("host", self._open(jangate.serve_tools, argument)),
            "drain": lambda: self._wiring[self._the("host")].stack.aclose(),
            "ended": lambda: self._the("host").wait(),
            "entered": lambda: self._callbacks[argument].gate.entered.wait(),
            "release": lambda: self._callbacks[argument].gate.opened.set(),
            "withdrawn": lambda: self._callbacks[argument].gate.cancelled.wait(),
            "calls": lambda: self._callbacks[argument].calls,
            "keys": lambda: self._callbacks[argument].keys,
            "cut": lambda: proxy().cut(),
            "cutEvery": lambda: setattr(proxy(), "cut_after_bytes", argument),
            "lose": lambda: proxy().lose(argument),
            "dropReply": lambda: setattr(proxy(), "drops_reply", True),
            "lost": lambda: proxy().lost.wait(),
            "refuse": lambda: proxy().refuse(argument),
            "refused": lambda: proxy().refused.wait(),
            "goDown": lambda: proxy().go_down(),
            "connections": lambda: proxy().connections,
            "sent": lambda: [
                frame["params"]
                for port, frame in self._requests
                if (port, frame["method"]) == (proxy().port, argument)
            ],
            "token": lambda: self._the("gateway").token("ada", *argument),
            "stop": lambda: asyncio.to_thread(_stop, self._the("gateway"), argument),
            "exited": lambda: asyncio.to_thread(self._the("gateway").wait),
            "model": lambda: self._play_model(**self._options(argument)),
            "start": self._start_another,
            "value": lambda: argument,
            "logged": lambda: self._log.text,
            "await": lambda: self._named[argument],
        }
        return verbs[verb]()

    def _the(self, kind: str) -> Any:
        return self._named[self._step["of"]] if "of" in self._step else self._newest[kind]

    async def _keep(self, kind: str, made: Any) -> Any:
        self._newest[kind] = await made if inspect.isawaitable(made) else made
        return self._newest[kind]

    def _options(self, given: Fields) -> Fields:
        options = {snake_case(key): it for key, it in given.items()}
        if "settings" in options:
            options["settings"] = self._options(options["settings"])
        if "tools" in options:
            options["tools"] = [self._callbacks[key].tool for key in options["tools"]]
        if "on_permission" in options:
            options["on_permission"] = self._callbacks[options["on_permission"]].run
        return options

    async def _open(
        self,
        start: Callable[..., AbstractAsyncContextManager[Any]],
        given: Fields,
        proxy: Proxy | None = None,
    ) -> Any:
        options = self._options(given)
        token, refresh = options.pop("token", self._usual_token), options.pop("refresh", None)
        unused = [token] * options.pop("uses", 1)

        def next_token() -> Any:
            return unused.pop() if unused else self._named[refresh]

        enter = self._stack.enter_async_context
        proxy = proxy or await enter(Proxy(self._newest["gateway"], "/agent"))
        wiring = Wiring(proxy, await enter(AsyncExitStack()))
        if start not in (jangate.serve_tools, jangate.Runs):
            options["on_notice"] = wiring.notices.append
        opening = start(proxy.url, next_token if refresh else token, **options)
        opened = await wiring.stack.enter_async_context(opening)
        self._newest["peer"] = opened.client if isinstance(opened, jangate.Takeover) else opened
        self._wiring[self._newest["peer"]] = wiring
        return opened

    async def _take_over(self, old: jangate.Client, handlers: Fields) -> Fields:
        options = {**handlers, "leaseId": old.lease_id}
        taken = await self._open(jangate.take_over, options, self._wiring[old].proxy)
        session = taken.sessions[taken.turn.session_id]
        self._newest |= {"client": taken.client, "session": session, "turn": taken.turn}
        return {"input": taken.turn.input, "sessionId": session.id, "model": session.model}

    async def _play_model(
        self,
        text: str,
        call: str = "",
        unfinished: bool = False,
        goes_on: bool = False,
        usage: Fields | None = None,
    ) -> None:
        if not goes_on:
            await self._keep("request", asyncio.to_thread(self._the("gateway").next_request))
        reply = self._newest["request"].reply
        reply({"text": text})
        if call:
            reply({"toolCall": {"id": "call_1", "name": call, "arguments": "{}"}})
        if not unfinished:
            reply({"finish": {"reason": "tool_calls" if call else "stop", "usage": usage}})

    async def _start_another(self) -> None:
        gateway = self._stack.enter_context(await asyncio.to_thread(self._new_gateway))
        self._newest["gateway"] = gateway
        for wiring in self._wiring.values():
            wiring.proxy.gateway = gateway


async def _check(act: Callable[[], Awaitable[Any]], step: Fields) -> Any:
    if step.get("fails"):
        error = await failure_of(act())
        assert matches(error, step["fails"]), f"{error!r} {vars(error)}"
        return error
    result, deadline = await act(), time.monotonic() + 20
    while (
        step.get("eventually") and not matches(result, step["is"]) and time.monotonic() < deadline
    ):
        await asyncio.sleep(0.02)
        result = await act()
    is_expected = "is" not in step or matches(result, step["is"])
    assert is_expected, f"{result!r:.3000}"
    return result


async def _events(turn: jangate.Turn, kind: str | None) -> list[jangate.Event]:
    return [event async for event in turn if kind in (None, event["type"])]


async def _tool_result(turn: jangate.Turn) -> jangate.Event:
    return (await _events(turn, "tool_result"))[0]


async def _set_history(session: jangate.Session, change: Fields) -> Fields:
    count = await session.set_history(**change)
    return {"messages": count, "backupThreadId": count.backup_thread_id}


def _stop(gateway: Gateway, signal: str) -> Gateway:
    """After SIGTERM, returns once the gateway is draining, or has gone."""
    if signal == "SIGKILL":
        gateway.kill()
        return gateway
    gateway.terminate()
    try:
        while True:
            build_opener(ProxyHandler({})).open(f"{gateway.url}/readyz").close()
    except HTTPError as refusal:
        refusal.close()
    except OSError:
        pass
    return gateway
