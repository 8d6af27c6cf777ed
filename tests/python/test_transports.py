"""What every transport must do, as a sink and as a source. The official CloudEvents SDK is the other party."""

import json
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from cloudevents.core.bindings import http, kafka, rabbitmq
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from brokers import USUAL_LIMIT, ActiveMq, Kafka, Nats, RabbitMq, Webhook, take
from processes import IS_LONG, PATIENCE, Annals, MariaDb, Postgres, eventually, works

pytestmark = [pytest.mark.servers, pytest.mark.timeout(3 * PATIENCE)]
SINK = "connection: 'far', start: 'beginning'"


@pytest.fixture(
    scope="module", params=[Webhook, Nats, RabbitMq, ActiveMq, Kafka], ids=lambda kind: kind.__name__
)
def broker(request):
    with request.param() as broker:
        yield broker


@pytest.fixture
def name():
    return f"d{uuid.uuid4().hex}"


def parsed(broker, message):
    """The SDK has no binding for NATS, whose headers are HTTP's, or for JMS, whose properties are Kafka's."""
    headers, body = message
    content_type = headers.get("content-type") or headers.get("ce-datacontenttype")
    if content_type == "application/cloudevents+json":
        return JSONFormat().read(CloudEvent, body)
    if isinstance(broker, RabbitMq):
        return rabbitmq.from_rabbitmq_event(rabbitmq.RabbitMQMessage(headers, content_type, body))
    if broker.prefix == "ce_":
        return kafka.from_kafka_event(
            kafka.KafkaMessage({k: v.encode() for k, v in headers.items()}, None, body)
        )
    return http.from_http_event(http.HTTPMessage(headers, body))


def written(broker, event, is_binary):
    if isinstance(broker, RabbitMq):
        message = (rabbitmq.to_binary_event if is_binary else rabbitmq.to_structured_event)(event)
        return message.headers | {"content-type": message.content_type}, message.body
    if broker.prefix == "ce_":
        message = (kafka.to_binary_event if is_binary else kafka.to_structured_event)(event)
        return {key: value.decode() for key, value in message.headers.items()}, message.value
    message = (http.to_binary_event if is_binary else http.to_structured_event)(event)
    return message.headers, message.body


@pytest.mark.parametrize("mode", ["binary", "structured"])
def test_the_sdk_reads_what_is_sent_whatever_the_metadata_keys(broker, name, mode):
    with Annals(far=broker.make(name)) as annals:
        annals.apply("s.sink.js", f"{SINK}, mode: '{mode}', source: '/shop floor'")
        metadata = {
            "$correlationId": "c:1",
            "Tenant-Id": 'é "x" 100%\\',
            "tenantid": "b",
            "a" * 25: "long",
            "type": "mine",
        }
        metadata |= {"nested": {"a": [1]}, "lines": "a\r\nce-id: b"}
        first = {
            "stream": "order-é 1",
            "type": "A.B",
            "id": str(uuid.uuid4()),
            "time": "2020-01-02T03:04:05Z",
        }
        annals.append(
            first | {"data": {"text": "ü\0"}, "metadata": metadata, "causation": "why"},
            {"stream": first["stream"], "data_base64": "AP8A"},
        )
        event, binary = (parsed(broker, message) for message in take(broker, name, 2))
        assert event.get_data() == {"text": "ü\0"}
        assert event.get_attributes() == {
            "specversion": "1.0",
            "id": first["id"],
            "source": "/shop%20floor",
            "type": "A.B",
            "subject": "order-é 1",
            "time": datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC),
            "datacontenttype": "application/json",
            "correlationid": "c:1",
            "causationid": "why",
            "tenantid": "b",
            "tenantid2": 'é "x" 100%\\',
            "a" * 20: "long",
            "type2": "mine",
            "nested": '{"a":[1]}',
            "lines": '"a\\r\\nce-id: b"',
        }
        assert binary.get_data() == b"\0\xff\0"
        annals.settled("s")
        [logged] = annals.messages(f"event={first['id']}")
        assert logged["status"] == "delivered" and '"Tenant-Id" collides with tenantid' in logged["warning"]


def test_a_message_that_is_too_large_is_parked_alone_and_can_be_replayed(broker, name):
    far = broker.make(name)
    with Annals(far=far | broker.set_limit(name, 256 << 10)) as annals:
        ids = [str(uuid.uuid4()) for _ in range(3)]
        annals.append(
            *(
                {"stream": id, "id": id, "data": {"pad": "x" * size}}
                for id, size in zip(ids, [1, 1 << 20, 1], strict=True)
            )
        )
        annals.apply("s.sink.js", SINK)
        assert annals.settled("s")["parked"] == 1

        def ids_of(taken):
            return {parsed(broker, message).get_id() for message in taken}

        assert ids_of(take(broker, name, lambda taken: len(ids_of(taken)) >= 2)) == {ids[0], ids[2]}
        [parked] = annals.messages("status=parked")
        assert parked["event"] == ids[1] and any(
            word in parked["error"].lower() for word in ["large", "exceed"]
        )

        annals.configure(far=far | broker.set_limit(name, USUAL_LIMIT))
        annals.restart()
        annals.order("sink/s", "replay")
        take(broker, name, lambda taken: ids[1] in ids_of(taken))
        annals.until("sink/s", lambda status: status["parked"] == 0)
        [logged] = annals.messages(f"event={ids[1]}")
        assert (logged["status"], logged["attempts"]) == ("delivered", parked["attempts"] + 1)


def test_an_unroutable_message_is_not_counted(broker, name):
    if not isinstance(broker, Nats | RabbitMq):
        pytest.skip("it takes any destination")
    with Annals(far=broker.make(name, is_routed=False)) as annals:
        annals.apply("s.sink.js", SINK)
        annals.append({"stream": "s"})
        assert name in annals.until("sink/s", lambda status: status["error"])["error"]
        assert [logged["status"] for logged in annals.messages()] == ["pending"]
        broker.make(name)
        take(broker, name, 1)


def test_two_sinks_and_a_reset_each_send(broker, name):
    with Annals(far=broker.make(name)) as annals:
        annals.append({"stream": "s"})
        for sink in ["one", "two"]:
            annals.apply(f"{sink}.sink.js", f"{SINK}, source: '/shop'")
            annals.settled(sink)
        annals.order("sink/one", "reset")
        take(broker, name, 3)


def test_an_inbox_follows_its_destination_when_that_changes(broker, name):
    if not isinstance(broker, Nats):
        pytest.skip("it keeps no subject for a consumer")
    broker.do(lambda streams: streams.add_stream(name=name, subjects=[f"{name}.*"]))
    far = broker.make(name, is_routed=False)
    for subject in ["new", "old"]:
        broker.put(
            f"{name}.{subject}", [written(broker, CloudEvent({"source": "/far", "type": subject}), True)]
        )
    with Annals(far=far | {"destination": f"{name}.old"}) as annals:
        annals.apply("in.source.js", "connection: 'far'")
        eventually(annals.events)
        annals.configure(far=far | {"destination": f"{name}.new"})
        annals.restart()
        eventually(lambda: [event["type"] for event in annals.events()] == ["old", "new"])


def test_jms_reply_addresses_and_correlation_ids_carry_over(broker, name):
    if not isinstance(broker, ActiveMq):
        pytest.skip("it is not JMS")
    with Annals(near=broker.make(f"{name}in"), far=broker.make(name)) as annals:
        annals.apply("in.source.js", "connection: 'near'")
        annals.apply("s.sink.js", SINK)
        headers, body = written(broker, CloudEvent({"source": "/far", "type": "T"}, {}), True)
        broker.put(f"{name}in", [(headers | {"correlation-id": "c", "reply-to": "/queue/a"}, body)])
        [(sent, _)] = take(broker, name, 1)
        assert (sent["ce_correlationid"], sent["reply-to"]) == ("c", "/queue/a")
        annals.append({"stream": "s", "metadata": {"replyto": "topic://b"}})
        assert take(broker, name, 1)[-1][0]["reply-to"] == "/topic/b"


def test_of_messages_routed_by_type_just_the_unroutable_ones_are_parked(broker, name):
    if not isinstance(broker, RabbitMq):
        pytest.skip("it has no exchanges")
    with Annals(far={"url": broker.make(name)["url"], "exchange": "amq.topic"}) as annals:
        with broker.channel() as channel:
            channel.queue_bind(name, "amq.topic", "Known.*")
        types = random.Random(1).choices(["Known.A", "Other"], k=2000)
        annals.append(*({"stream": f"s-{n}", "type": type} for n, type in enumerate(types)))
        annals.apply("s.sink.js", SINK)
        assert annals.settled("s")["parked"] == types.count("Other")
        logged = annals.messages("limit=2000")
        assert {(one["type"], one["status"]) for one in logged} == {
            ("Known.A", "delivered"),
            ("Other", "parked"),
        }


def test_an_inbox_stores_each_once_in_order_and_parks_what_it_cannot_read(broker, name):
    if isinstance(broker, Webhook):
        pytest.skip("senders post to Annals")

    def message(n):
        attributes = {"id": f"m{n}", "source": "/far", "type": "T", "subject": "é 1", "correlationid": "c"}
        return written(
            broker, CloudEvent(attributes | {"datacontenttype": "application/json"}, {"n": n}), n % 2
        )

    with Annals(far=broker.make(name)) as annals:
        broker.put(name, [message(0), ({"content-type": "text/plain"}, b"not one"), message(1), message(0)])
        annals.apply("in.source.js", "connection: 'far'")
        annals.until("source/in", lambda status: status["parked"])
        [parked] = annals.call("/v1/consumers/source/in/parked")
        assert "no CloudEvent" in parked["reason"]

        count, chance = 20_000 if IS_LONG else 1500, random.Random(2)
        for first in range(2, count, count // 3):
            annals.order("source/in", "pause")
            broker.put(name, [message(n) for n in range(first, min(count, first + count // 3))])
            annals.order("source/in", "resume")
            eventually(
                lambda first=first: annals.events("direction=backwards&limit=1")[0]["data"]["n"] >= first
            )
            time.sleep(chance.random() / 100)
            annals.restart()

        # It says that it has everything only once it has, and goes on saying so while all is quiet.
        for _ in range(2):
            now = datetime.now(UTC)
            annals.until(
                "source/in",
                lambda status, now=now: (
                    datetime.fromisoformat(status.get("complete_as_of", "1970-01-01T00:00Z")) > now
                ),
            )
            events = annals.events()
            assert [event["data"]["n"] for event in events] == list(range(count))
        assert {
            (event["stream"], event["correlation"], event["metadata"]["$source"]) for event in events
        } == {("in-é 1", "c", "/far")}


def test_all_arrive_in_order_though_annals_the_broker_and_the_database_are_killed(broker, name):
    count, streams, chance = 100_000 if IS_LONG else 3000, 200, random.Random(3)
    database = MariaDb() if isinstance(broker, Nats) else Postgres()
    with database, Annals(far=broker.make(name), shop={"url": database.url}) as annals:
        database.make_outbox("outbox")
        annals.apply("shop.source.js", "connection: 'shop', outbox: 'outbox'")
        annals.apply("s.sink.js", f"{SINK}, mode: 'binary'")

        def write(first):
            rows = ",".join(
                f"""('order', '{n % streams}', 'T', '{{"n": {n}}}')""" for n in range(first, first + 250)
            )
            insert = f"insert into outbox (aggregatetype, aggregateid, type, payload) values {rows};"
            # An insert whose answer was lost may have committed.
            eventually(
                lambda: works(
                    lambda: int(database.sql("select count(*) from outbox;")) > first or database.sql(insert)
                )
            )

        victims = [annals, annals, broker, database] * (3 if IS_LONG else 1)
        chance.shuffle(victims)
        with ThreadPoolExecutor(1) as writer:
            firsts = range(0, count, 250)
            for turn, victim in enumerate(victims):
                share = firsts[len(firsts) * turn // len(victims) : len(firsts) * (turn + 1) // len(victims)]
                writes = [writer.submit(write, first) for first in share]
                writes[chance.randrange(len(writes))].result()
                time.sleep(chance.random() * 0.15)
                victim.crash()
                time.sleep(chance.random() * 0.5)
                victim.start()
                writes[-1].result()

        eventually(
            lambda: (
                database.sql("select count(*), count(relayed_at) from outbox;").replace("|", "\t")
                == f"{count}\t{count}"
            )
        )
        assert annals.settled("s")["parked"] == 0
        ids = [event["id"] for event in annals.events()]
        assert ids == database.sql("select id from outbox order by seq;").split()

        key = f"{broker.prefix}id"
        taken = take(broker, name, lambda taken: len({headers[key] for headers, _ in taken}) >= count)
        firsts = list({headers[key]: json.loads(body)["n"] for headers, body in taken}.items())
        assert sorted(firsts, key=lambda first: first[1]) == [(id, n) for n, id in enumerate(ids)]
        by_stream = sorted((n for _, n in firsts), key=lambda n: n % streams)
        assert by_stream == sorted(range(count), key=lambda n: n % streams)
        assert annals.messages("status=pending") == []
