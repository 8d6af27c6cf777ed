"""Projections through the official client for Python."""

import json
from pathlib import Path

import pytest
from kurrentdbclient import NewEvent, StreamState, exceptions

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/users"
COUNTS = """
fromCategory("order").foreachStream()
  .when({
    $init: function () { return { count: 0, odd: [null, "2.10", true] }; },
    Placed: function (s, e) { s.count += 1; emit("placed", "Noted", { order: e.streamId }); },
  })
  .transformBy(function (s) { return { twice: s.count * 2 }; });
"""


def append(client, stream, event_type, **data):
    event = NewEvent(type=event_type, data=json.dumps(data).encode())
    return client.append_to_stream(stream, events=[event], current_version=StreamState.ANY)


def test_a_subscription_gets_the_examples_links_in_order_old_and_new(client, annals):
    append(client, "user-1", "UserCreated", name="Ola")
    append(client, "user-1", "UserLoggedIn")
    append(client, "user-2", "UserCreated", name="Kim")
    annals("apply", EXAMPLES)
    with client.subscribe_to_stream("UserProjectionStream", resolve_links=True, timeout=120) as events:
        received = [next(events), next(events)]
        append(client, "user-1", "UserNameChanged", name="Olga")
        append(client, "user-3", "UserCreated", name="Lee")
        received += [next(events), next(events)]
    assert [(each.stream_name, each.type, json.loads(each.data)["name"]) for each in received] == [
        ("user-1", "UserCreated", "Ola"),
        ("user-2", "UserCreated", "Kim"),
        ("user-1", "UserNameChanged", "Olga"),
        ("user-3", "UserCreated", "Lee"),
    ]
    assert [each.link.stream_position for each in received] == [0, 1, 2, 3]


@pytest.mark.tls
def test_a_projection_from_start_to_end(client, annals):
    client.create_projection(name="counts", query=COUNTS, emit_enabled=True, track_emitted_streams=True)
    with pytest.raises(exceptions.AlreadyExistsError):
        client.create_projection(name="counts", query=COUNTS)
    append(client, "order-1", "Placed")
    annals("consumers", "wait", "projection", "counts", str(append(client, "order-1", "Placed")))
    assert client.get_projection_state("counts", partition="order-1").value == {
        "count": 2,
        "odd": [None, "2.10", True],
    }
    assert client.get_projection_state("counts", partition="order-2").value == {}
    assert json.loads(client.get_stream("$projections-counts-order-1-result")[-1].data) == {"twice": 4}
    statistics = client.get_projection_statistics("counts")
    assert (statistics.status, statistics.events_processed_after_restart) == ("Running", 2)
    with pytest.raises(exceptions.KurrentDBClientError, match="belongs to projection counts"):
        append(client, "placed", "Stray")

    with pytest.raises(exceptions.OperationFailedError):
        client.delete_projection("counts")
    client.disable_projection("counts")
    client.delete_projection("counts", delete_emitted_streams=True)
    with pytest.raises(exceptions.NotFoundError):
        client.get_stream("placed")
    with pytest.raises(exceptions.NotFoundError):
        client.get_projection_statistics("counts")


def test_a_script_that_does_not_load_shows_as_faulted(client):
    client.create_projection(name="broken", query="fromAll(")
    statistics = client.get_projection_statistics("broken")
    assert statistics.status == "Faulted"
    assert "broken.projection.js:1: SyntaxError" in statistics.state_reason
    client.update_projection("broken", query="fromAll()")
    assert client.get_projection_statistics("broken").status == "Running"
