"""TLS, users, tokens and access lists through the official client."""

import json

import pytest
from kurrentdbclient import KurrentDBClient, NewEvent, StreamState, exceptions

pytestmark = pytest.mark.tls


def append(client, stream):
    return client.append_to_stream(stream, events=[NewEvent("T", b"{}")], current_version=StreamState.ANY)


@pytest.fixture
def ola(annals, connect):
    annals("user", "create", "ola", "--role", "finance", input="ola-password")
    return connect("ola", "ola-password")


def test_a_wrong_password_and_an_untrusted_certificate_are_refused(client, connect, address):
    append(client, "a")
    with pytest.raises(exceptions.UnauthenticatedError):
        connect("admin", "changeit").get_stream("a")
    with pytest.raises(exceptions.SSLError):
        KurrentDBClient(f"kurrentdb://admin:admin-password@{address}").get_stream("a")


def test_access_lists_decide_reads_writes_and_groups(client, ola):
    client.set_stream_metadata("pay-1", metadata={"$acl": {"$r": "finance", "$w": "$admins"}})
    client.set_stream_metadata("pay-2", metadata={"$acl": {"$r": "hr"}})
    for stream in ["pay-1", "pay-2"]:
        append(client, stream)
        client.create_subscription_to_stream("g", stream)
    assert len(ola.get_stream("pay-1")) == 1
    with ola.read_subscription_to_stream("g", "pay-1") as group:
        assert next(group).stream_name == "pay-1"
        assert client.get_subscription_info("g", "pay-1").connections[0].username == "ola"
    assert [info.event_source for info in ola.list_subscriptions()] == ["pay-1"]
    for refused in [
        lambda: append(ola, "pay-1"),
        lambda: ola.get_stream("pay-2"),
        lambda: list(ola.read_all()),
        lambda: ola.read_subscription_to_stream("g", "pay-2"),
        lambda: ola.create_subscription_to_stream("own", "pay-1"),
    ]:
        with pytest.raises(exceptions.AccessDeniedError):
            refused()


def test_disabling_a_user_ends_their_subscription_and_their_place_in_a_group(client, ola, annals):
    client.create_subscription_to_stream("g", "a")
    with ola.subscribe_to_stream("a") as subscription, ola.read_subscription_to_stream("g", "a") as group:
        annals("user", "disable", "ola")
        append(client, "a")
        for running in [subscription, group]:
            with pytest.raises(exceptions.UnauthenticatedError):
                next(running)
    with client.read_subscription_to_stream("g", "a") as group:
        assert next(group).stream_position == 0


def test_a_token_works_in_place_of_a_password_until_it_is_revoked(annals, connect):
    token = json.loads(annals("token", "create", "shop", "--allow", "read,write", "--stream", "order-*"))
    shop = connect("$token", token["token"])
    append(shop, "order-1")
    with pytest.raises(exceptions.AccessDeniedError):
        append(shop, "pay-1")
    annals("token", "revoke", token["id"])
    with pytest.raises(exceptions.UnauthenticatedError):
        shop.get_stream("order-1")
