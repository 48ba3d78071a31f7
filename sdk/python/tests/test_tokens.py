import time
from pathlib import Path

from gateway import Gateway
from jangate import ApiKeys, Runs, act_as, connect
from proxy import Proxy
from support import Gate, call, failure_of, text_of


async def test_a_stale_token_is_asked_for_again_on_the_live_socket(tmp_path: Path) -> None:
    with Gateway(tmp_path, auth__expiry_grace="100ms") as gateway:
        lasting = gateway.token()
        short, last_to_expire = (gateway.token("ada", "--ttl", it) for it in ("4s", "5s"))
        # The second is a cache's stale answer.
        supply = iter([short, short, lasting])
        async with (
            Proxy(gateway) as proxy,
            connect(proxy.url, lambda: next(supply)) as client,
            connect(gateway.url, last_to_expire) as expiring,
        ):
            turn = (await expiring.session(tools=[Gate().wait])).send(call("wait"))
            assert (await failure_of(turn.result())).kind == "unauthenticated"
            await client.request("session/list")
            assert proxy.connections == 1


async def test_a_back_end_connects_as_a_user(tmp_path: Path) -> None:
    with Gateway(tmp_path, auth__act_as="true") as gateway:
        url, own = gateway.url, gateway.token("app", "--scope", "act-as", "--scope", "gold")
        async with connect(url, lambda: act_as(url, own, "grace", scopes=["gold"])) as client:
            me = await client.me()
        assert (me["subject"], me["scopes"]) == ("grace", ["gold"])
        assert me["actor"] == {"issuer": "jangate", "tenant": None, "subject": "app"}
        refused = await failure_of(act_as(url, own, "grace", tenant="acme"))
        assert refused.kind == "forbidden" and "tenant" in str(refused)


async def test_an_api_key_serves_as_a_token_until_it_is_revoked(tmp_path: Path) -> None:
    with Gateway(tmp_path, auth__user_keys="true") as gateway:
        url, own = gateway.url, gateway.token("ada", "--scope", "gold", "--scope", "silver")
        async with ApiKeys(url, own) as keys:
            expires_at = int(time.time()) + 3600
            made = await keys.create("laptop", scopes=["gold"], expires_at=expires_at)
            assert (made["scopes"], made["expiresAt"]) == (["gold"], expires_at)
            assert [it["keyId"] for it in await keys.list()] == [made["keyId"]]
            async with connect(url, made["key"]) as client, Runs(url, made["key"]) as runs:
                assert await text_of((await client.session()).send("hello")) == "hello"
                assert (await (await runs.start("again")).result()).text == "again"
                await keys.revoke(made["keyId"])
                assert (await failure_of(runs.list())).kind == "unauthenticated"
            assert (await failure_of(keys.revoke(made["keyId"]))).kind == "unknown_key"
