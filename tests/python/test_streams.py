"""The version 1 protocol, through the official Python client."""

import json
from itertools import islice
from uuid import uuid4

import pytest
from kurrentdbclient import CaughtUp, Checkpoint, KurrentDBClient, NewEvent, StreamState, exceptions

ANY = StreamState.ANY


def event(name="Happened", data=b"{}", **rest):
    return NewEvent(type=name, data=data, **rest)


def append(client, stream, *events, expected=ANY):
    return client.append_to_stream(stream, events=list(events), current_version=expected)


def types(events):
    return [event.type for event in events]


def test_reads_an_imported_log_appends_with_conflicts_detected_and_follows_live(client, annals, receipt_log):
    annals("import", receipt_log, "--stream", "{case:concept:name}", "--type", "{concept:name}")
    events = list(client.read_all())
    assert (len(events), len({event.stream_name for event in events})) == (8577, 1434)
    assert len(client.get_stream("$ce-case", resolve_links=True)) == 8577
    assert len(client.get_stream("$streams")) == 1434
    case = client.get_stream("case-10011")
    assert json.loads(case[0].data)["org:resource"] == "Resource21"

    live = client.subscribe_to_all(from_end=True)
    position = append(client, "case-10011", event("Reopened"), expected=len(case) - 1)
    with pytest.raises(exceptions.WrongCurrentVersionError):
        append(client, "case-10011", event("Stale"), expected=len(case) - 1)
    received = next(live)
    assert (received.type, received.commit_position) == ("Reopened", position)


def test_both_ways_to_append_check_revisions_and_know_retries(client):
    first, second = event(), event()
    position = client.append_event("a", event=first, current_version=StreamState.NO_STREAM)
    assert client.append_event("a", event=first, current_version=StreamState.NO_STREAM) == position
    assert append(client, "a", first) == position
    with pytest.raises(exceptions.WrongCurrentVersionError):
        client.append_event("a", event=second, current_version=5)
    with pytest.raises(exceptions.WrongCurrentVersionError):
        append(client, "a", first, second)
    with pytest.raises(exceptions.WrongCurrentVersionError):
        append(client, "missing", second, expected=StreamState.EXISTS)
    assert [stored.id for stored in client.get_stream("a")] == [first.id]


def test_bytes_come_back_untouched_even_if_wrongly_called_json(client, annals):
    sent = [
        event(data=b"{no", metadata=b"\xff"),
        event(data=b"\x00", content_type="application/octet-stream"),
    ]
    append(client, "å/ b", *sent)
    for before, after in zip(sent, client.get_stream("å/ b"), strict=True):
        assert (after.data, after.metadata, after.content_type) == (
            before.data,
            before.metadata,
            before.content_type,
        )
    assert [json.loads(line)["data_base64"] for line in annals("read", "å/ b").splitlines()] == [
        "e25v",
        "AA==",
    ]


def test_time_tags_and_correlation_travel_in_metadata(client, annals):
    metadata = {"$time": "2020-01-01T00:00:00Z", "$tags": ["t"], "$correlationId": "c"}
    append(client, "a", event(metadata=json.dumps(metadata).encode()))
    assert json.loads(annals("read", "--tag", "t", "--correlation", "c"))["time"] == metadata["$time"]
    annals("append", "b", "T", "--time", metadata["$time"], "--tag", "t", "--correlation", "c")
    assert json.loads(client.get_stream("b")[0].metadata) == metadata
    assert [link.stream_name for link in client.get_stream("$bc-c", resolve_links=True)] == ["a", "b"]


def test_deletes_answer_as_kurrentdb_does(client):
    with pytest.raises(exceptions.NotFoundError):
        client.delete_stream("unwritten", current_version=ANY)
    append(client, "a", event())
    with pytest.raises(exceptions.WrongCurrentVersionError, match="Expected version: 7, Actual version: 0"):
        client.delete_stream("a", current_version=7)
    assert len(client.get_stream("a")) == 1

    client.delete_stream("a", current_version=0)
    with pytest.raises(exceptions.NotFoundError):
        client.get_stream("a")
    append(client, "a", event("Again"), expected=StreamState.NO_STREAM)
    assert [(stored.type, stored.stream_position) for stored in client.get_stream("a")] == [("Again", 1)]

    live = client.subscribe_to_stream("a", from_end=True)
    client.tombstone_stream("a", current_version=1)
    assert next(live).type == "$streamDeleted"
    for refused in (lambda: next(live), lambda: client.get_stream("a"), lambda: append(client, "a", event())):
        with pytest.raises(exceptions.StreamIsDeletedError):
            refused()
    assert types(client.read_all()) == ["Happened", "Again"]


def test_filters_take_lookaheads_prefixes_and_index_names(client):
    append(client, "order-1", event("Placed"), event("Paid"))
    append(client, "cart-1", event("Placed"))
    client.tombstone_stream("order-2", current_version=ANY)
    assert types(client.read_all(filter_exclude=["Placed", r"\$.+"])) == ["Paid"]
    assert types(client.read_all(filter_include=["Pla.*"], limit=1)) == ["Placed"]
    by_prefix = {"filter_by_stream_name": True, "filter_by_prefix": True}
    assert types(client.read_all(filter_include=["order-"], **by_prefix)) == [
        "Placed",
        "Paid",
        "$streamDeleted",
    ]
    assert types(client.read_all(filter_include=["ca"], **by_prefix)) == ["Placed"]
    assert types(client.read_index("et-Placed")) == ["Placed", "Placed"]
    with pytest.raises(exceptions.InvalidCommitPositionError):
        list(client.read_all(commit_position=99))


def test_a_runaway_regex_is_stopped(client):
    append(client, "a", event("a" * 60))
    with pytest.raises(exceptions.GrpcError, match="simplify"):
        list(client.read_all(filter_include=[r"(?=a)(a|aa)+\1b"]))


def test_checkpoints_come_by_events_examined_and_before_catching_up(client):
    append(client, "a", *(event() for _ in range(9)))
    options = {"window_size": 2, "checkpoint_interval_multiplier": 2, "filter_include": ["Nothing"]}
    updates = list(
        islice(client.subscribe_to_all(include_checkpoints=True, include_caught_up=True, **options), 4)
    )
    assert [(type(update), update.commit_position) for update in updates] == [
        (Checkpoint, 4),
        (Checkpoint, 8),
        (Checkpoint, 10),
        (CaughtUp, 10),
    ]


def test_a_subscription_from_a_revision_not_yet_reached_waits_for_it(client):
    live = client.subscribe_to_stream("a", stream_position=1)
    append(client, "a", event("Zero"), event("One"), event("Two"))
    assert next(live).type == "Two"


def test_links_resolve_and_built_in_streams_take_no_appends(client):
    append(client, "order-1", event("Placed"))
    append(client, "picked", event("$>", b"0@order-1"), event("$>", b"9@order-1"), event("$>", b"x@y"))
    placed, malformed = client.get_stream("picked", resolve_links=True)
    assert (placed.type, placed.link.stream_name, malformed.data) == ("Placed", "picked", b"x@y")
    assert [(link.type, link.data) for link in client.get_stream("$category-order")] == [("$@", b"order-1")]
    with pytest.raises(exceptions.BadRequestError, match="belongs to"):
        append(client, "$ce-order", event())


def test_oversized_and_malformed_events_are_refused_with_the_reason(client):
    with pytest.raises(exceptions.KurrentDBClientError, match="16777216"):
        append(client, "a", event(data=b"x" * (16 << 20)))
    with pytest.raises(exceptions.GrpcError, match="16777216"):
        client.append_event("a", event=event(data=b"x" * (16 << 20)), current_version=ANY)
    with pytest.raises(exceptions.BadRequestError, match="1024"):
        append(client, "a" * 1025, event())
    with pytest.raises(exceptions.KurrentDBClientError, match=r"\$acl"):
        client.set_stream_metadata("a", metadata={"$acl": {"$r": 1}})
    assert list(client.read_all()) == []


def test_discovery_finds_the_server_as_leader(address):
    with KurrentDBClient(f"kurrentdb+discover://{address}?tls=false") as client:
        [member] = client.read_gossip()
        assert (member.state, f"{member.address}:{member.port}") == ("NODE_STATE_LEADER", address)
        append(client, str(uuid4()), event())
