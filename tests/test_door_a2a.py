"""A2A 1.0, as the official client and a person with curl speak it."""

import asyncio
import json

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from support.door import CARD, HEADERS, events, message, reply, request, state
from support.driver import until

pytest_plugins = ["support.door"]


def with_sdk(caller, use, streaming=False):
    async def run():
        async with httpx.AsyncClient(verify=caller.context, trust_env=False, timeout=60) as http:
            card = await A2ACardResolver(http, caller.door.url).get_agent_card()
            await use(await create_client(card, ClientConfig(streaming=streaming, httpx_client=http)))

    asyncio.run(run())


def sending(*args, **options):
    return ParseDict({"message": message(*args, **options)}, types.SendMessageRequest())


async def collect(stream):
    return [MessageToDict(event) async for event in stream]


def test_the_card_is_valid_and_offers_the_engines_that_the_caller_may_ask(ostler, witness, door, alice):
    for name in "fast", "private":
        ostler("engine", "add", "a", name, "--engine", witness.entry(ostler.folder, name))
    door.policy("deny", "alice", "ask", "private")
    card = ParseDict(json.loads(alice.curl(path=CARD).stdout), types.AgentCard())
    assert (card.name, card.capabilities.streaming) == ("a", True) and card.description
    assert card.security_schemes["mtls"].HasField("mtls_security_scheme")
    assert [skill.id for skill in card.skills] == ["default", "fast"]
    assert reply(alice.ask("hi", engine="fast")) == "fast1: hi"
    assert reply(alice.result("SendMessage", message=message("hi"), metadata={"engine": "fast"})["task"]) == "fast1: hi"
    assert alice.refused("hi", engine="private") == (403, -32000)
    assert alice.refused("hi", engine="missing") == (200, -32602)


def test_the_official_client_sends_gets_and_lists(alice):
    async def use(client):
        [first] = await collect(client.send_message(sending("one")))
        [second] = await collect(client.send_message(sending("two", first["task"]["contextId"])))
        assert (state(second["task"]), reply(second["task"])) == ("completed", "2: two")
        assert MessageToDict(await client.get_task(types.GetTaskRequest(id=first["task"]["id"]))) == first["task"]
        listed = await client.list_tasks(types.ListTasksRequest())
        assert [task.id for task in listed.tasks] == [second["task"]["id"], first["task"]["id"]]
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id="missing"))
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=first["task"]["id"]))

    with_sdk(alice, use)


def test_the_official_client_streams_subscribes_and_cancels(witness, alice):
    async def use(client):
        text = 'é \u2028 \x85 "line"\ntwo'
        begun, said, ended = await collect(client.send_message(sending(text)))
        assert state(begun["task"]) == "working" and state(ended["statusUpdate"]) == "completed"
        assert said["artifactUpdate"]["artifact"]["parts"] == [{"text": f"1: {text}"}]
        assert ended["statusUpdate"]["metadata"]["usage"]["metered"] is False

        sent = client.send_message(sending("wait"))
        task = (await anext(sent)).task.id
        following = client.subscribe(types.SubscribeToTaskRequest(id=task))
        assert (await anext(following)).task.id == task
        until(lambda: "wait" in witness.starts())
        assert state(MessageToDict(await client.cancel_task(types.CancelTaskRequest(id=task)))) == "canceled"
        for stream in sent, following:
            assert [state(event["statusUpdate"]) for event in await collect(stream)] == ["canceled"]
        assert witness.left.wait(30)
        with pytest.raises(errors.UnsupportedOperationError):
            await collect(client.subscribe(types.SubscribeToTaskRequest(id=task)))

    with_sdk(alice, use, streaming=True)


def test_curl_streams_and_every_document_fits_the_protocol_s_schema(alice):
    for text, count in ("hello", 3), ("fail", 2):
        body = request("SendStreamingMessage", message=message(text)).decode()
        seen = list(events(alice.curl("-N", "-H", "A2A-Version: 1.0", "-d", body).stdout.encode().splitlines()))
        assert [event["id"] for event in seen] == [7] * count
        for event in seen:
            ParseDict(event["result"], types.StreamResponse())
    listed = alice.result("ListTasks", includeArtifacts=True, historyLength=1)
    assert len(ParseDict(listed, types.ListTasksResponse()).tasks) == 2


def test_a_turn_outlives_its_connection_and_a_quiet_stream_is_kept_alive(witness, alice):
    with alice.stream("wait") as response:
        task = next(events(response))["result"]["task"]
        assert any(line.startswith(b":") for line in response)
    until(witness.starts)
    following = events(alice.open("POST", "/", request("SubscribeToTask", id=task["id"])))
    assert state(next(following)["result"]["task"]) == "working"
    witness.release.set()
    assert [next(iter(event["result"])) for event in following] == ["artifactUpdate", "statusUpdate"]
    assert reply(alice.ended(task)) == "1: wait"


def test_turns_of_one_session_run_in_order_while_other_sessions_carry_on(witness, alice):
    first = alice.begin("wait")
    queued = [alice.begin(text, first["contextId"]) for text in ("two", "never", "three")]
    assert reply(alice.ask("apart")) == "1: apart"
    assert state(alice.result("CancelTask", id=queued.pop(1)["id"])) == "canceled"
    witness.release.set()
    assert [reply(alice.ended(task)) for task in queued] == ["2: two", "3: three"]
    assert "never" not in witness.starts()


def test_listings_are_filtered_and_paged_newest_first(alice):
    first = alice.ask("one")
    tasks = [first, alice.ask("two", first["contextId"]), alice.ask("fail"), alice.ask("four"), alice.ask("five")][::-1]

    def listed(**filters):
        return [task["id"] for task in alice.result("ListTasks", **filters)["tasks"]]

    ids, pages, token = [task["id"] for task in tasks], [], ""
    while not pages or token:
        page = alice.result("ListTasks", pageSize=2, pageToken=token)
        assert page["totalSize"] == 5 and not any("artifacts" in task for task in page["tasks"])
        pages, token = [*pages, [task["id"] for task in page["tasks"]]], page["nextPageToken"]
    assert pages == [ids[:2], ids[2:4], ids[4:]]
    assert listed(contextId=first["contextId"]) == ids[3:]
    assert listed(status="TASK_STATE_FAILED") == [ids[2]]
    assert listed(statusTimestampAfter=tasks[1]["status"]["timestamp"]) == ids[:2]
    assert alice.result("ListTasks", includeArtifacts=True, historyLength=5)["tasks"] == tasks
    assert "history" not in alice.result("GetTask", id=ids[0], historyLength=0)
    for bad in {"pageSize": 0}, {"pageSize": 101}, {"pageToken": "x"}, {"status": "x"}, {"historyLength": -1}:
        assert alice.refusal("ListTasks", **bad) == (200, -32602), bad


def test_requests_that_are_not_a2a_get_the_protocol_s_errors_and_start_nothing(witness, alice):
    task = alice.ask("one")

    def sent(**fields):
        return request("SendMessage", message=message("hello") | fields)

    cases = [
        (b"", -32700),
        (b'{"jsonrpc": "2.0", "id": 1, "meth', -32700),
        (b'"\xff"', -32700),
        (b"[" * 100_000, -32700),
        (b"[%s]" % sent(), -32600),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "ListTasks"}', -32600),
        (b'{"jsonrpc": "1.0", "id": 1, "method": "ListTasks"}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": ["x"]}', -32602),
        (request("message/send"), -32601),
        (request("SendMessage"), -32602),
        (sent(parts=[]), -32602),
        (sent(role="ROLE_AGENT"), -32602),
        (sent(messageId=""), -32602),
        (sent(contextId="../../owner"), -32602),
        (sent(parts=[{"raw": "aGk=", "mediaType": "image/png"}]), -32005),
        (sent(taskId=task["id"]), -32004),
        (sent(taskId=task["id"], contextId="other"), -32602),
        (request("CreateTaskPushNotificationConfig", taskId=task["id"]), -32003),
        (request("GetExtendedAgentCard"), -32004),
    ]
    assert [json.loads(alice.fetch("POST", "/", body).data)["error"]["code"] for body, _ in cases] == [
        c for _, c in cases
    ]
    assert alice.fetch("GET", "/").status == 405 and alice.fetch("GET", "/other").status == 404
    assert alice.fetch("POST", "/", sent(), HEADERS | {"Content-Type": "text/xml"}).status == 415
    assert alice.fetch("POST", "/", sent(), HEADERS | {"Sec-Fetch-Site": "cross-site"}).status == 403
    assert witness.starts() == ["one"]


def test_a_missing_or_other_version_is_told_what_to_send(alice):
    for headers in {}, {"A2A-Version": "0.3"}, {"A2A-Version": "1.1"}:
        error = json.loads(alice.fetch("POST", "/", request("ListTasks"), headers).data)["error"]
        assert error["code"] == -32009 and "A2A-Version: 1.0" in error["message"]
    for path, headers in ("/?A2A-Version=1.0", {}), ("/", {"A2A-Version": "1.0.1"}):
        assert "result" in json.loads(alice.fetch("POST", path, b"\xef\xbb\xbf" + request("ListTasks"), headers).data)
