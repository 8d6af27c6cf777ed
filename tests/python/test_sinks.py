"""Sinks and the message log as their users meet them, on a webhook."""

import base64
import json
import random
import signal
import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook as Verifier

from brokers import Webhook, take
from processes import Annals, eventually

SECRET = "whsec_" + base64.b64encode(b"a secret for these tests").decode()
SINK = "connection: 'hook', start: 'beginning'"


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def annals(hook):
    with Annals(hook=hook.make("in") | {"secret": SECRET, "headers.x-key": "k"}) as annals:
        yield annals


def bodies(hook, count):
    return [json.loads(body) for _, body in take(hook, "in", count)]


def fields(items, *names):
    return [tuple(item.get(name) for name in names) for item in items]


def test_a_request_is_signed_as_standard_webhooks(hook, annals):
    annals.apply("s.sink.js", SINK)
    annals.append({"stream": "s", "data": {"big": 12345678901234567890123}})
    [(headers, body)] = take(hook, "in", 1)
    event = Verifier(SECRET).verify(body, headers)
    assert (event["data"], event["source"], headers["x-key"]) == (
        {"big": 12345678901234567890123},
        "/annals/s",
        "k",
    )
    assert event["id"] == annals.events()[0]["id"]


def test_first_arrivals_are_in_order_though_the_receiver_delays_and_fails(hook, annals):
    chance = random.Random(1)

    def answer(headers, body):
        time.sleep(chance.random() / 200)
        return chance.choices([204, 503], [19, 1])[0], {}

    hook.answer = answer
    annals.apply("s.sink.js", SINK)
    annals.append(*({"stream": f"s-{n % 50}", "data": n} for n in range(5000)))
    arrived = list(dict.fromkeys(event["data"] for event in bodies(hook, 5000)))
    assert sorted(arrived, key=lambda n: n % 50) == sorted(range(5000), key=lambda n: n % 50)
    annals.settled("s")
    logged = annals.messages("limit=5000")
    assert {one["status"] for one in logged} == {"delivered"} and len(logged) == 5000
    assert {"503" in (one["error"] or "") for one in logged if one["attempts"] > 1} == {True}


@pytest.mark.parametrize("is_date", [False, True])
def test_nothing_is_sent_until_the_time_that_the_receiver_asks_for(hook, annals, is_date):
    times = []

    def answer(headers, body):
        times.append(time.time())
        after = formatdate(times[0] + 2, usegmt=True) if is_date else "1"
        return (429, {"retry-after": after}) if len(times) == 1 else (204, {})

    hook.answer = answer
    annals.apply("s.sink.js", SINK)
    annals.append({"stream": "a"})
    annals.until("sink/s", lambda status: status["error"] or len(times) > 1)
    annals.append({"stream": "b"})
    bodies(hook, 2)
    assert min(times[1:]) >= times[0] + 1


def test_a_handler_reshapes_and_leaves_out_and_one_that_throws_sends_nothing(hook, annals):
    annals.apply("old.upcast.js", "V1: ({ data }) => ({ type: 'Placed', data: { total: data } })")
    handlers = """on: { Placed(out, { data }) {
        if (data.total === 0) return;
        out.send("SHOP.RECEIVED", { total: data.total }, { dataschema: "urn:x:1", replyto: "answers" });
        if (data.total < 0) throw new Error("below zero");
        out.send("SHOP.NOTED", "plain", { datacontenttype: "text/plain", subject: "note" });
    } }"""
    annals.apply("s.sink.js", f"{SINK}, {handlers}")
    annals.append(
        {"stream": "a", "type": "V1", "data": 4, "metadata": {"internal": 1}, "correlation": "c"},
        {"stream": "a", "type": "Internal"},
        *({"stream": "a", "type": "Placed", "data": {"total": total}} for total in [0, -1, 5]),
    )
    assert annals.settled("s")["parked"] == 2
    first, second = bodies(hook, 2)
    assert fields([first, second], "type", "data", "subject", "replyto", "correlationid", "internal") == [
        ("SHOP.RECEIVED", {"total": 4}, "a", "answers", "c", None),
        ("SHOP.NOTED", "plain", "note", None, "c", None),
    ]
    assert first["id"] != second["id"]
    assert fields(annals.run("messages"), "revision", "status", "error") == [
        (4, "parked", "an earlier event of its stream is parked"),
        (3, "parked", "s.sink.js:4: Error: below zero"),
        (2, "skipped", None),
        (0, "delivered", None),
    ]
    annals.apply("s.sink.js", f"{SINK}, {handlers.replace('< 0', '< -9')}")
    annals.order("sink/s", "replay")
    assert [event["data"] for event in bodies(hook, 4)] == [{"total": -1}, "plain", {"total": 5}, "plain"]


def test_a_change_sends_nothing_for_the_past_and_loses_nothing_that_was_waiting(hook, annals):
    annals.append({"stream": "a", "data": "before it started"})
    sink = "connection: 'hook', start: 'now'"
    annals.apply("s.sink.js", f"{sink}, from: {{ streams: ['a'] }}")
    annals.append({"stream": "a", "data": "sent"})
    assert fields(bodies(hook, 1), "data") == [("sent",)]
    annals.order("sink/s", "pause")
    annals.append({"stream": "b", "data": "past"}, {"stream": "a", "data": "waiting"})
    annals.call("/v1/streams/$$a", {"events": [{"type": "$metadata", "data": {"$tb": 99}}]})
    annals.apply("s.sink.js", f"{sink}, from: {{ streams: ['a', 'b'] }}".replace("now", "beginning"))
    annals.restart()
    annals.append({"stream": "b", "data": "new"})
    assert fields(annals.messages(), "stream", "status") == [
        ("b", "pending"),
        ("a", "pending"),
        ("a", "delivered"),
    ]
    annals.order("sink/s", "resume")
    annals.settled("s")
    assert sorted(event["data"] for event in bodies(hook, 2)) == ["new", "waiting"]


def test_an_event_that_a_changed_sink_no_longer_takes_is_logged_as_skipped(hook, annals):
    hook.answer = lambda headers, body: (422, {})
    annals.apply("s.sink.js", SINK)
    annals.append({"stream": "parked"})
    annals.settled("s")
    annals.order("sink/s", "pause")
    annals.append({"stream": "waiting"})
    annals.apply("s.sink.js", f"{SINK}, from: {{ streams: ['other'] }}")
    annals.append({"stream": "later"})
    assert fields(annals.messages(), "stream", "status") == [("waiting", "pending"), ("parked", "parked")]
    annals.order("sink/s", "resume")
    annals.order("sink/s", "replay")
    eventually(lambda: fields(annals.messages(), "status") == [("skipped",)] * 2)
    assert all("no longer takes it" in one["warning"] for one in annals.messages())


def test_no_two_messages_can_be_taken_for_repeats_of_each_other(hook, annals):
    for name in ["one", "two"]:
        annals.apply(
            f"{name}.sink.js", f"{SINK}, source: '/shop', on: {{ $any: (out) => out.send('{name}') }}"
        )
    annals.append({"stream": "a"})
    sent = bodies(hook, 2)
    assert sent[0]["id"] != sent[1]["id"]
    assert len(annals.messages(f"event={sent[0]['id']}")) == 2
    id = annals.events()[0]["id"]
    annals.append({"stream": "b", "id": id}, {"stream": "c", "id": id})
    assert len({headers["webhook-id"] for headers, _ in take(hook, "in", 4)}) == 4


def test_streams_that_keep_failing_hold_up_no_others(hook, annals):
    hook.answer = lambda headers, body: (204 if json.loads(body)["subject"] == "good" else 500, {})
    annals.apply("s.sink.js", SINK)
    annals.append(*({"stream": f"bad-{n}"} for n in range(100)), {"stream": "good"})
    assert fields(bodies(hook, 1), "subject") == [("good",)]


def test_a_pause_holds_what_was_waiting_for_the_receivers_time(hook, annals):
    tries = []
    hook.answer = lambda headers, body: tries.append(1) or (429, {"retry-after": "2"})
    annals.apply("s.sink.js", SINK)
    annals.append({"stream": "a"})
    annals.until("sink/s", lambda status: status["error"])
    time.sleep(0.3)
    annals.order("sink/s", "pause")
    before = len(tries)
    time.sleep(2.5)
    assert len(tries) == before


def test_the_message_log_answers_by_event_correlation_and_status_across_restarts(hook, annals):
    statuses = {"stuck": 500, "bad": 422}
    hook.answer = lambda headers, body: (statuses.get(json.loads(body)["subject"], 204), {})
    annals.apply("s.sink.js", SINK)
    annals.apply("few.sink.js", f"{SINK}, from: {{ streams: ['stuck'] }}, retries: 1")
    stuck = annals.append({"stream": "stuck", "correlation": "c"})
    bad = annals.append({"stream": "bad", "correlation": "c"})
    for _ in range(3):
        last = annals.append(*({"stream": f"s-{n}"} for n in range(100)))
        annals.until("sink/s", lambda status: status["lag"] == 1)
        annals.until("sink/few", lambda status: status["parked"])
        annals.child.send_signal(signal.SIGTERM)
        annals.child.wait()
        annals.start()
    annals.until("sink/s", lambda status: status["lag"] == 1 and status["error"])
    # The checkpoint is still at the first event, and what was delivered beyond it is not sent again.
    assert len(bodies(hook, 300)) == 300

    def found(query):
        return fields(annals.messages(query), "sink", "position", "status")

    assert found("correlation=c") == [("s", bad, "parked"), ("few", stuck, "parked"), ("s", stuck, "pending")]
    assert found("status=pending") == found(f"event={stuck}&sink=s") == [("s", stuck, "pending")]
    assert found("status=parked&sink=s") == [("s", bad, "parked")]
    assert found(f"status=delivered&limit=2&before={last}") == [("s", last - n, "delivered") for n in (1, 2)]
    assert len(found("status=delivered&limit=1000")) == 300 and found("event=1") == []
    [few] = annals.messages("sink=few")
    assert (
        few["attempts"] == 2
        and "500" in few["error"]
        and few["recorded"][:19] <= few["first_failure"][:19] <= few["time"][:19]
    )

    statuses["bad"] = 500
    annals.order("sink/s", "replay")
    eventually(lambda: found("status=pending") == [("s", bad, "pending"), ("s", stuck, "pending")])
    statuses.clear()
    eventually(lambda: found("correlation=c&sink=s") == [("s", bad, "delivered"), ("s", stuck, "delivered")])
    assert found("status=parked&sink=s") == []


def test_deliveries_take_little_room_and_an_idle_sink_writes_nothing(hook, annals):
    before = annals.append(*({"stream": f"s-{n % 100}"} for n in range(5000)))
    annals.apply("s.sink.js", SINK)
    annals.settled("s")
    annals.order("sink/s", "pause")
    annals.order("sink/s", "resume")
    head = annals.settled("s")["position"]
    records = annals.send("/v1/streams/$consumer-sink-s-0-deliveries")[1]
    assert "$Deliveries" in records and len(records) < 5000 * 10 and head - before < 5000 / 10
    time.sleep(1.5)
    assert annals.status("sink/s")["position"] == head


def test_a_sink_whose_connection_is_gone_keeps_its_place(hook, annals):
    annals.apply("s.sink.js", SINK)
    config = (annals.folder / "annals.toml").read_text()
    annals.configure()
    annals.restart()
    annals.append({"stream": "s"})
    assert (
        "no connection named hook"
        in annals.until("sink/s", lambda status: status["state"] == "faulted")["error"]
    )
    for action in ["pause", "resume"]:
        annals.order("sink/s", action)
    (annals.folder / "annals.toml").write_text(config)
    annals.restart()
    bodies(hook, 1)


@pytest.mark.parametrize(
    ("file", "keys", "words"),
    [
        ("s.sink.js", "connection: 'hook'", "it has no `start`"),
        ("s.sink.js", "start: 'now'", "it has no `connection`"),
        ("s.sink.js", "connection: 'none', start: 'now'", "no connection named none"),
        ("s.sink.js", f"{SINK}, url: 'http://x'", "`url` is not a key"),
        ("s.sink.js", f"{SINK}, on: {{}}", "`on` has no handlers"),
        ("s.sink.js", f"{SINK}, mode: 'text'", "`mode` must be"),
        ("s.source.js", "connection: 'hook'", "POST to /v1/cloudevents"),
    ],
)
def test_a_definition_that_is_at_fault_is_refused(annals, file, keys, words):
    status, text = annals.send(
        "/v1/definitions", json.dumps({"files": {file: f"export default {{ {keys} }}"}}).encode()
    )
    assert status == 422 and words in text
