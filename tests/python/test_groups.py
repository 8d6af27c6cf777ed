"""Persistent subscriptions through the official client."""

import json
import time
from collections import defaultdict
from itertools import islice, pairwise

import pytest
from kurrentdbclient import NewEvent, StreamState, exceptions


def append(client, stream, count):
    events = [NewEvent(type="Happened", data=b"{}") for _ in range(count)]
    return client.append_to_stream(stream, events=events, current_version=StreamState.ANY)


def eventually(find):
    while not (found := find()):
        time.sleep(0.02)
    return found


def test_a_group_acks_parks_replays_and_reports(client, annals):
    append(client, "order-1", 4)
    client.create_subscription_to_stream("g", "order-1", min_checkpoint_count=1, extra_statistics=True)
    with client.read_subscription_to_stream("g", "order-1", max_ack_batch_size=1) as group:
        acked, stopped, retried, skipped = islice(group, 4)
        group.ack(acked)
        group.nack(stopped, "stop")
        group.nack(retried, "retry")
        group.nack(skipped, "skip")
        again = next(group)
        assert (again.id, again.retry_count) == (retried.id, 1)
        group.ack(again)

        def info():
            return client.get_subscription_info("g", "order-1")

        eventually(lambda: info().last_checkpointed_event_position == "3")
        assert (info().parked_message_count, info().total_items, info().status) == (1, 5, "Live")
        assert "Median" in [each.key for each in info().connections[0].observed_measurements]
        (parked,) = client.get_stream("$persistentsubscription-order-1::g-parked", resolve_links=True)
        assert (parked.id, json.loads(parked.link.metadata)["subscriptionEventNumber"]) == (stopped.id, 1)

        client.replay_parked_events("g", "order-1")
        group.ack(replayed := next(group))
        assert replayed.id == stopped.id
        eventually(lambda: info().parked_message_count == 0)


def test_retries_back_off_keep_their_buffer_and_end_in_one_parking_each(client, annals):
    append(client, "order-1", 30)
    client.create_subscription_to_stream("g", "order-1")
    annals("group", "update", "order-1", "g", "--backoff", "1s")
    # The client cannot say "backoff", so its update must leave that alone.
    client.update_subscription_to_stream("g", "order-1", max_retry_count=3)
    times = defaultdict(list)
    with client.read_subscription_to_stream("g", "order-1", event_buffer_size=10) as group:
        for event in islice(group, 30 * 4):
            times[event.stream_position].append(time.monotonic())
            group.nack(event, "retry")
    for each in times.values():
        gaps = [later - earlier for earlier, later in pairwise(each)]
        assert [gap >= least for gap, least in zip(gaps, [1, 2, 4], strict=True)] == [True] * 3
    # All had their first delivery before any had its last, so waiting events took no room.
    assert max(each[0] for each in times.values()) < min(each[3] for each in times.values())

    def parked():
        lines = annals("consumers", "parked", "group", "order-1::g").splitlines()
        return len(lines) >= 30 and sorted(json.loads(line)["revision"] for line in lines)

    assert eventually(parked) == list(range(30))


def test_an_ordered_group_holds_back_only_the_stream_that_failed(client, annals):
    client.create_subscription_to_all("g", filter_include=["order-.*"], filter_by_stream_name=True)
    annals("group", "update", "$all", "g", "--ordered")
    append(client, "order-1", 3)
    append(client, "order-2", 3)
    with client.read_subscription_to_all("g", max_ack_batch_size=1) as group:

        def take(count, failing=None):
            taken = []
            for event in islice(group, count):
                taken.append(f"{event.stream_position}@{event.stream_name}")
                group.nack(event, "park") if taken[-1] == failing else group.ack(event)
            return taken

        assert take(4, failing="0@order-1") == ["0@order-1", "0@order-2", "1@order-2", "2@order-2"]
        client.replay_parked_events("g")
        assert take(3) == ["0@order-1", "1@order-1", "2@order-1"]


def test_links_to_deleted_events_are_counted_and_do_not_jam_the_client(client, annals):
    append(client, "x-gone", 15)
    position = append(client, "x-live", 15)
    client.delete_stream("x-gone", current_version=StreamState.ANY)
    client.create_subscription_to_stream("g", "$ce-x", resolve_links=True)
    with client.read_subscription_to_stream("g", "$ce-x", event_buffer_size=10) as group:
        for revision, event in enumerate(islice(group, 15)):
            assert (event.stream_name, event.stream_position, event.retry_count) == ("x-live", revision, 0)
            group.ack(event)
    annals("consumers", "wait", "group", "$ce-x::g", str(position))
    shown = json.loads(annals("group", "show", "$ce-x", "g"))
    assert (shown["dead_links"], shown["parked"]) == (15, 0)


def test_refusals_arrive_as_the_clients_own_errors(client):
    client.create_subscription_to_all("g", max_subscriber_count=1)
    with pytest.raises(exceptions.AlreadyExistsError):
        client.create_subscription_to_all("g")
    with pytest.raises(exceptions.InternalError, match="beyond the log's head"):
        client.create_subscription_to_all("late", commit_position=99)
    with pytest.raises(exceptions.NotFoundError):
        client.read_subscription_to_all("missing")
    with client.read_subscription_to_all("g") as group:
        with pytest.raises(exceptions.MaximumSubscriptionsReachedError):
            client.read_subscription_to_all("g")
        client.delete_subscription("g")
        with pytest.raises(exceptions.GrpcError, match="deleted"):
            next(group)
