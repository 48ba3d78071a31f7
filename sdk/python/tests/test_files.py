import asyncio
import io
import json
import os
import time
import tracemalloc
import urllib.request
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import pytest

from gateway import Gateway
from jangate import Client, FileData, PermissionPrompt, Progress, Runs, connect
from proxy import Proxy
from support import failure_of

MIB = 2**20
CONFIG = """
[profiles.default]
model = "demo/echo"
builtins = true
files = true

[profiles.plain]
model = "demo/echo"
"""
NAMES = ["Q3 report.csv", "résumé.txt", "re\u0301sume\u0301.txt", "売上 表.xlsx", "تقرير.pdf"]
NAMES += ["📈.png", "50% #1?a=b&c+d;'.txt", 'a"b\\c', "%2e%2e", "..."]
SCRIPT = """awk -F, '{ print $1 ": " $2 }' 'ventes été.csv' >'売上 chart.txt'"""
CHART = f"/call shell {json.dumps({'command': SCRIPT})}"
SHARE = '/call share_file {"path": "売上 chart.txt"}'


@pytest.fixture(scope="module")
def gateway(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    with Gateway(tmp_path_factory.mktemp("gateway"), CONFIG) as shared:
        yield shared


async def stream_of(*items: Any) -> AsyncIterator[bytes]:
    for item in items:
        if isinstance(item, Exception):
            raise item
        yield item


async def test_names_survive_and_are_listed_in_pages(client: Client) -> None:
    files = client.files
    for name in NAMES:
        entry = await files.put(f"mes données/{name}", name.encode())
        assert (entry["path"], entry["size"]) == (f"mes données/{name}", len(name.encode()))
        download = files.get(entry["path"])
        assert await download.read() == name.encode()
        assert (download.name, download.size) == (name, entry["size"])
    assert len((await files.list("mes données", limit=3))["files"]) == 3
    listed = [it["path"] async for it in files.all("mes données", limit=3)]
    assert sorted(listed) == sorted(f"mes données/{name}" for name in NAMES)

    await files.delete(f"mes données/{NAMES[3]}")
    assert (await failure_of(files.get(f"mes données/{NAMES[3]}").read())).kind == "unknown_file"
    assert (await failure_of(files.delete("mes données"))).kind == "file_conflict"
    await files.delete("mes données", recursive=True)
    assert "mes données" not in [it["path"] async for it in files.all()]


async def test_every_form_of_data_arrives_with_progress(client: Client, tmp_path: Path) -> None:
    content, local = os.urandom(MIB + 1), tmp_path / "local"
    local.write_bytes(content)
    size, half_read = len(content), io.BytesIO(b"x" + content)
    half_read.read(1)
    forms: list[tuple[FileData, int | None, int | None]] = [
        (content, None, size),
        (bytearray(content), None, size),
        (local, None, size),
        (half_read, None, size),
        (iter([content[:5], b"", content[5:]]), None, None),
        (stream_of(content), size, size),
    ]
    for index, (data, given, total) in enumerate(forms):
        up: list[Progress] = []
        down: list[Progress] = []
        await client.files.put(str(index), data, size=given, on_progress=up.append)
        await client.files.get(str(index), on_progress=down.append).save(tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == content
        assert (up[-1], down[-1]) == (Progress(size, total), Progress(size, size))
        assert len(up) > 2 and len(down) > 2
    for nothing in (b"", stream_of()):
        assert (await client.files.put("empty", nothing))["size"] == 0
    assert await client.files.get("empty").read() == b""


async def test_a_range_is_read_and_cwd_chooses_the_project(client: Client) -> None:
    files = client.files
    await files.put("./digits", b"0123456789", cwd="other")
    ranges = {(7, None): b"789", (0, 2): b"01", (3, 99): b"3456789", (-2, None): b"89"}
    for (offset, length), expected in ranges.items():
        assert (
            await files.get("digits", offset=offset, length=length, cwd="other").read() == expected
        )
    assert (await failure_of(files.get("digits", offset=10, cwd="other").read())).code == 416
    assert (await failure_of(files.get("digits").read())).kind == "unknown_file"


async def test_a_refusal_names_its_cause(tmp_path: Path) -> None:
    with Gateway(tmp_path, CONFIG, limits__max_file="1MiB", limits__disk="2MiB") as gateway:
        async with connect(gateway.url, gateway.token()) as client:
            files = client.files
            for path in ["", ".", "../me", "a/../../me", "\ud83d"]:
                assert (await failure_of(files.delete(path))).kind == "invalid_input"
            wrong: list[Any] = ["text", io.StringIO("text"), 7, stream_of(7)]
            for data in wrong:
                assert (await failure_of(files.put("a", data))).kind == "invalid_input"
            with pytest.raises(FileNotFoundError):
                await files.put("a", tmp_path / "missing")
            for data in (bytes(16 * MIB), stream_of(bytes(16 * MIB))):
                assert "limits.max_file" in str(await failure_of(files.put("a", data)))
            for name in "ab":
                await files.put(name, bytes(MIB * 3 // 4))
            full = await failure_of(files.put("c", bytes(MIB * 3 // 4)))
            assert full.kind == "quota_exceeded" and "limits.disk" in str(full)
        async with connect(gateway.url, gateway.token(), profile="plain") as client:
            assert (await failure_of(client.files.list())).kind == "forbidden"
            assert (await client.files.list(profile="default"))["files"]


async def test_an_upload_that_does_not_finish_leaves_the_old_file(
    client: Client, gateway: Gateway, token: str
) -> None:
    files = client.files
    await files.put("a", b"old")
    with pytest.raises(OSError, match="on purpose"):
        await files.put("a", stream_of(b"new", OSError("on purpose")))
    assert "more than" in str(await failure_of(files.put("a", stream_of(b"new", b"er"), size=3)))
    assert "3 of its 4" in str(await failure_of(files.put("a", stream_of(b"new"), size=4)))

    def cancel_midway(progress: Progress) -> None:
        if progress.loaded > MIB:
            task.cancel()

    task = asyncio.create_task(files.put("a", bytes(8 * MIB), on_progress=cancel_midway))
    with pytest.raises(asyncio.CancelledError):
        await task

    runs = Runs(gateway.url, token)

    async def closing() -> AsyncIterator[bytes]:
        yield b"new"
        await runs.close()
        yield b"er"

    assert (await failure_of(runs.files.put("a", closing()))).kind == "closed"
    assert await files.get("a").read() == b"old"


async def test_an_upload_may_take_longer_than_any_timeout(gateway: Gateway, token: str) -> None:
    async def slowly() -> AsyncIterator[bytes]:
        for _ in range(6):
            await asyncio.sleep(0.5)
            yield b"x"

    timeouts: dict[str, Any] = {"connect_timeout": 2, "reconnect_timeout": 2, "request_timeout": 2}
    async with Runs(gateway.url, token, **timeouts) as runs:
        assert (await runs.files.put("a", slowly()))["size"] == 6


async def test_stale_tokens_and_lost_replies_but_no_stream_twice(proxy: Proxy, token: str) -> None:
    stale: list[str] = []

    async def losing_its_reply() -> AsyncIterator[bytes]:
        proxy.drops_reply = True
        yield b"stream"

    async with Runs(proxy.url, lambda: stale.pop() if stale else token) as runs:
        for data in (b"text", stream_of(b"text")):
            stale.append("stale")
            assert (await runs.files.put("a", data))["size"] == 4
        proxy.drops_reply = True
        assert (await runs.files.put("a", b"again"))["size"] == 5
        assert (await failure_of(runs.files.put("a", losing_its_reply()))).kind == "connection_lost"
        stale.append("stale")
        assert await runs.files.get("a").read() == b"stream"


async def test_a_download_goes_on_unless_its_file_has_changed(
    client: Client, proxy: Proxy, token: str, tmp_path: Path
) -> None:
    content, local = os.urandom(MIB), tmp_path / "local"
    await client.files.put("a", content)
    proxy.cut_after_bytes = 300_000
    async with Runs(proxy.url, token) as runs:
        assert await runs.files.get("a", offset=5, length=MIB - 10).read() == content[5:-5]
        assert proxy.connections > 3

        local.write_bytes(b"old")
        begun = asyncio.Event()

        def hold_back_the_rest(_: Progress) -> None:
            if not begun.is_set():
                proxy.refuse(True)
                begun.set()

        saving = asyncio.create_task(
            runs.files.get("a", on_progress=hold_back_the_rest).save(local)
        )
        await begun.wait()
        await client.files.put("a", os.urandom(MIB))
        proxy.refuse(False)
        assert (await failure_of(saving)).kind == "file_changed"
    assert [it.read_bytes() for it in tmp_path.iterdir()] == [b"old"]


async def test_a_large_file_is_not_held_in_memory(client: Client, tmp_path: Path) -> None:
    local, size = tmp_path / "local", 64 * MIB
    local.touch()
    os.truncate(local, size)
    tracemalloc.start()
    try:
        await client.files.put("a", local)
        await client.files.get("a").save(tmp_path / "copy")
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "copy").stat().st_size == size and most < size / 8


async def test_from_a_csv_to_a_shared_chart(client: Client) -> None:
    asked: list[str] = []

    def approve(prompt: PermissionPrompt) -> bool:
        asked.append(prompt["tool_name"])
        return True

    await client.files.put("ventes été.csv", b"May,3\nJune,5\n")
    session = await client.session(builtins=True, on_permission=approve)
    assert (await session.send(CHART).result()).files == []
    turn = session.send(SHARE)
    (file,) = [event async for event in turn if event["type"] == "file"]
    assert (asked, (await turn.result()).files) == (["shell"], [file])

    shared = client.files.shared
    async with shared.download(file["file_id"]) as download:
        assert (download.name, download.size) == (file["name"], 15) == ("売上 chart.txt", 15)
        assert b"".join([chunk async for chunk in download]) == b"May: 3\nJune: 5\n"
    assert await shared.download(file["file_id"], length=3).read() == b"May"
    await shared.delete(file["file_id"])
    assert (await failure_of(shared.download(file["file_id"]).read())).kind == "unknown_file"


async def test_a_run_gives_its_files_with_links(gateway: Gateway, token: str) -> None:
    async with Runs(gateway.url, token) as runs:
        await runs.files.put("ventes été.csv", b"May,3\n")
        run = await runs.start(CHART, builtins=True, on_permission=lambda _: True)
        assert await run.files() == []
        (file,) = await (await runs.start(SHARE, builtins=True)).files()
        link = await runs.files.shared.link(file["file_id"])
    assert link["expiresAt"] > time.time() * 1000
    for url in (file["url"], link["url"]):
        with await asyncio.to_thread(urllib.request.urlopen, url or "") as response:
            assert response.read() == b"May: 3\n"
