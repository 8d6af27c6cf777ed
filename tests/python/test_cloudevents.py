"""`POST /v1/cloudevents`, on the specification's examples and with the official SDK."""

import base64
import json
from datetime import datetime

import pytest
import yaml
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent

from brokers import Webhook, take
from processes import ROOT, Annals

EXAMPLES = ROOT.parent / "shared/data/cloudevents"
STRUCTURED = {"content-type": "application/cloudevents+json; charset=utf-8"}
BATCH = {"content-type": "application/cloudevents-batch+json"}
MINIMAL = {"specversion": "1.0", "id": "1", "source": "/s", "type": "T"}
# The specification's own examples have a placeholder where their base64 would be.
PLACEHOLDER = "... base64 encoded string ..."
REFUSED = {
    "fail_numeric_decimal": "whole number of 32 bits",
    "fail_numeric_long": "whole number of 32 bits",
    "json_data_with_ext_invalid": "small letters and digits",
    "json_data_with_ext_upper_case": "small letters and digits",
}


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def annals(hook):
    with Annals(hook=hook.make("in")) as annals:
        annals.apply("echo.sink.js", "connection: 'hook', start: 'now'")
        yield annals


def post(annals, body, headers=STRUCTURED, query=""):
    status, text = annals.send(
        f"/v1/cloudevents{query}", body if isinstance(body, bytes) else json.dumps(body).encode(), headers
    )
    return status, json.loads(text)


def meaning(event):
    """What an event in the JSON format says, however it says it."""
    event = {name: value for name, value in event.items() if value is not None}
    if "data" in event:
        event.setdefault("datacontenttype", "application/json")
    if "data_base64" in event:
        data, media_type = (
            base64.b64decode(event.pop("data_base64")),
            event.setdefault("datacontenttype", "application/octet-stream"),
        )
        event["data"] = json.loads(data) if media_type.endswith("json") else data.decode()
    return event | ({"time": datetime.fromisoformat(event["time"])} if "time" in event else {})


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("s[dp]*/*.json")), ids=lambda path: path.stem)
def test_an_example_comes_out_as_it_went_in_or_is_refused(hook, annals, path):
    text = path.read_text()
    headers = BATCH if text.lstrip().startswith("[") else STRUCTURED
    if words := "not base64" if PLACEHOLDER in text else REFUSED.get(path.stem):
        status, answer = post(annals, text.encode(), headers)
        assert status == 400 and words in answer["detail"] and annals.events() == []
    if path.stem not in REFUSED:
        text = text.replace(PLACEHOLDER, "AAE=")
        given = json.loads(text) if headers == BATCH else [json.loads(text)]
        assert post(annals, text.encode(), headers)[1]["appended"] == len(given)
        for one, (_, body) in zip(given, take(hook, "in", len(given)), strict=True):
            sent = meaning(json.loads(body))
            assert sent == {"time": sent["time"], "subject": "cloudevents"} | meaning(one)


@pytest.mark.parametrize(
    "path", sorted(EXAMPLES.glob("conformance/yaml/**/*.yaml")), ids=lambda path: path.stem
)
def test_the_conformance_events_keep_their_data(hook, annals, path):
    for number, case in enumerate(yaml.load_all(path.read_text(), yaml.BaseLoader)):
        attributes = case["ContextAttributes"] | {"id": str(number)}
        attributes |= {name: value.strip() for name, value in attributes.pop("Extensions", {}).items()}
        attributes |= {
            "time": datetime.fromisoformat(attributes.get("time", "2020-01-01T00:00Z")),
            "subject": "s",
        }
        attributes.setdefault("datacontenttype", "application/json")
        message = http.to_binary_event(CloudEvent(attributes, case["Data"]))
        assert post(annals, message.body, message.headers)[1]["appended"] == 1
        [(headers, body)] = take(hook, "in", 1)
        sent = http.from_http_event(http.HTTPMessage(headers, body))
        assert sent.get_attributes() == attributes
        assert sent.get_data() == (
            json.loads(case["Data"]) if "json" in attributes["datacontenttype"] else case["Data"]
        )


@pytest.mark.parametrize("write", [http.to_binary_event, http.to_structured_event])
def test_what_the_sdk_sends_becomes_an_event_once(annals, write):
    id, time = "6f1b1d2e-8c5a-4b6e-9a57-3c1f0a2b4d60", "2020-01-02T03:04:05Z"
    attributes = {
        "id": id,
        "source": "/a",
        "type": "T",
        "subject": "€ 1",
        "time": datetime.fromisoformat(time),
    }
    attributes |= {"correlationid": "c", "causationid": "d", "tenant": "t"}

    def send(query="", **changes):
        message = write(CloudEvent(attributes | changes, {"n": 1}))
        # urllib would otherwise call it a form.
        return post(annals, message.body, {"content-type": "application/json"} | message.headers, query)[1][
            "appended"
        ]

    assert [send(), send(), send("?stream=other-{tenant}"), send(source="/b")] == [1, 0, 0, 1]
    annals.restart()
    assert [send(), send(source="/b"), send("?stream=other-{tenant}", id="2")] == [0, 0, 1]
    first, second, third = annals.events()
    assert (first["id"], first["correlation"], first["causation"], first["data"]) == (id, "c", "d", {"n": 1})
    assert datetime.fromisoformat(first["time"]) == attributes["time"]
    assert first["metadata"] == {"$id": id, "$source": "/a", "$subject": "€ 1", "tenant": "t"}
    assert [first["stream"], second["stream"], third["stream"]] == ["cloudevents-€ 1"] * 2 + ["other-t"]


@pytest.mark.parametrize(
    ("changes", "query", "words"),
    [
        ({"specversion": "0.3"}, "", "must be 1.0"),
        ({"id": None}, "", "it has no id"),
        ({"id": 1}, "", "must be a string"),
        ({"time": "2020-01-02 03:04"}, "", "RFC 3339"),
        ({"data": 1, "data_base64": "AA=="}, "", "both data and data_base64"),
        ({"subject": "a\nb"}, "", "control character"),
        ({"type": "$>"}, "", "would start with $"),
        ({"subject": "$settings"}, "?stream={subject}", "would start with $"),
        ({}, "?stream=a-{tenant}", "no tenant to name its stream"),
        ({}, "?stream=a-{", "attributes in braces"),
    ],
)
def test_a_batch_with_a_bad_event_stores_nothing(annals, changes, query, words):
    status, answer = post(
        annals, [MINIMAL | {"id": "good", "subject": "s", "tenant": "t"}, MINIMAL | changes], BATCH, query
    )
    assert status == 400 and words in answer["detail"] and annals.events() == []


def test_a_batch_keeps_its_order_though_senders_share_an_id(annals):
    common = {"specversion": "1.0", "id": "6f1b1d2e-8c5a-4b6e-9a57-3c1f0a2b4d60"}
    batch = [common | {"source": "/a", "type": "A"}, common | {"source": "/b", "type": "B"}]
    batch.append(common | {"source": "/b", "type": "C", "id": "2"})
    for appended in [3, 0]:
        assert post(annals, batch, BATCH)[1]["appended"] == appended
    assert [event["type"] for event in annals.events()] == ["A", "B", "C"]
