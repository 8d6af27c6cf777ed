"""The version 2 appends, through the official Python client."""

import json

import pytest
from kurrentdbclient import NewEvent, NewEvents, NewRecord, StreamState, StreamStateCheck, exceptions


def fill(client, stream, count):
    events = [NewEvent(type="Old", data=b"{}") for _ in range(count)]
    client.append_to_stream(stream, events=events, current_version=StreamState.ANY)


def test_records_interleave_streams_under_a_check_on_another(client):
    fill(client, "c", 4)
    records = [NewRecord(stream_name=name, type=f"T{n}", data=b"{}") for n, name in enumerate("aba")]
    with pytest.raises(exceptions.ConsistencyChecksFailedError) as refused:
        client.append_records(
            records, [StreamStateCheck("a", StreamState.NO_STREAM), StreamStateCheck("c", 2)]
        )
    [failure] = refused.value.failures
    state = failure.stream_state_failure
    assert (failure.check_index, state.stream_name, state.expected_state, state.actual_state) == (
        1,
        "c",
        2,
        3,
    )
    assert len(list(client.read_all())) == 4

    result = client.append_records(records, [StreamStateCheck("c", 3)])
    added = [(event.stream_name, event.type, event.commit_position) for event in client.read_all()][4:]
    assert added == [("a", "T0", 6), ("b", "T1", 7), ("a", "T2", 8)]
    assert [(at.stream_name, at.stream_position) for at in result.stream_positions] == [("a", 1), ("b", 0)]

    # A retry succeeds though its check no longer holds.
    fill(client, "c", 1)
    assert client.append_records(records, [StreamStateCheck("c", 3)]) == result


def test_a_session_is_atomic_and_its_properties_become_metadata(client):
    def write(stream, expected):
        return NewEvents(stream, [NewEvent(type="T", data=b"{}", metadata=b'{"k": "v"}')], expected)

    with pytest.raises(exceptions.WrongCurrentVersionError):
        client.multi_append_to_stream([write("a", StreamState.NO_STREAM), write("b", 3)])
    with pytest.raises(exceptions.MultiAppendToSameStreamError):
        client.multi_append_to_stream([write("a", StreamState.ANY), write("A", StreamState.ANY)])
    client.tombstone_stream("gone", current_version=StreamState.ANY)
    with pytest.raises(exceptions.StreamTombstonedError):
        client.multi_append_to_stream([write("a", StreamState.ANY), write("gone", StreamState.ANY)])
    assert list(client.read_all()) == []

    assert (
        client.multi_append_to_stream([write("a", StreamState.NO_STREAM), write("b", StreamState.ANY)]) == 4
    )
    metadata = json.loads(client.get_stream("b")[0].metadata)
    assert metadata == {"k": "v", "$schema.name": "T", "$schema.format": "Json"}


def test_an_oversized_record_is_named(client):
    record = NewRecord(stream_name="a", type="T", data=b"x" * (16 << 20))
    with pytest.raises(exceptions.RecordMaxSizeExceededError) as refused:
        client.append_records([record])
    assert (refused.value.event_id, refused.value.max_size) == (record.id, 16 << 20)
