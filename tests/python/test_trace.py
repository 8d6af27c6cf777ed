"""One business transaction, followed across systems."""

import json
import re
import uuid

import pytest

from brokers import Webhook
from processes import PATIENCE, Annals, MariaDb, Postgres, eventually
from test_aggregates import ACCOUNT
from test_sagas import PAY, REFUND, SHIP

CHECKOUT = f"""from: {{ categories: ['order'] }}, start: 'now', key: (event) => event.stream, starts: ['Placed'],
    on: {{ Placed: (saga) => {PAY} }},
    steps: {{ pay: {{ done: (saga) => {SHIP} }}, ship: {{ done: (saga) => saga.complete() }} }}"""


def insert(category, type, sender, causation="null"):
    return f"""insert into outbox (aggregatetype, aggregateid, type, payload, correlation_id, sender, causation_id)
        values ('{category}', '1', '{type}', '{{}}', 'sale/815', '{sender}', {causation});"""


@pytest.mark.servers
@pytest.mark.timeout(3 * PATIENCE)
def test_an_order_is_traced_across_two_outboxes_a_saga_and_a_sink():
    with Postgres() as shop, MariaDb() as warehouse, Webhook() as hook:
        received = {}

        def answer(headers, body):
            # A saga's command is in binary mode, and a sink's message is structured.
            message = {key.removeprefix("ce-"): value for key, value in headers.items()} | json.loads(body)
            received[message["type"]] = message["id"]
            return 202, {}

        hook.answer = answer
        connections = {
            "shop": {"url": shop.url},
            "warehouse": {"url": warehouse.url},
            "far": hook.make("far"),
        }
        with Annals(**connections) as annals:
            annals.apply("account.aggregate.js", ACCOUNT)
            annals.command("account/7/Deposit", {"amount": 100})
            annals.apply("checkout.saga.js", CHECKOUT)
            annals.apply(
                "news.sink.js",
                "connection: 'far', from: { categories: ['order'] }, start: 'now', on: { Placed: (out) => out.send('NEWS', {}) }",
            )
            for name, database in [("shop", shop), ("warehouse", warehouse)]:
                database.make_outbox("outbox")
                annals.apply(f"{name}.source.js", f"connection: '{name}', outbox: 'outbox'")

            shop.sql(insert("order", "Placed", "/shop"))
            eventually(lambda: len(received) == 2)
            warehouse.sql(insert("parcel", "Shipped", "/warehouse", repr(received["Ship"])))
            annals.instance("checkout/order-1", "completed")
            shop.sql(insert("mail", "Thanked", "/shop", repr(received["NEWS"])))
            eventually(lambda: annals.events("type=Thanked"))
            annals.settled("news")

            trace = annals.call("/v1/traces/sale%2F815")
            placed, withdrew, shipped, _ = events = trace["events"]
            assert [(it["type"], it["sender"], it["cause"], it["depth"]) for it in events] == [
                ("Placed", "/shop", None, 0),
                ("Withdrew", None, placed["position"], 1),
                ("Shipped", "/warehouse", withdrew["position"], 2),
                ("Thanked", "/shop", placed["position"], 1),
            ]
            assert [(it["sink"], it["status"]) for it in placed["deliveries"]] == [("news", "delivered")]
            [pay], [ship] = placed["steps"], withdrew["steps"]
            assert (withdrew["step"], shipped["step"]) == (pay["key"], ship["key"])
            assert trace["sagas"] == [
                {"saga": "checkout", "key": "order-1", "status": "completed", "error": None}
            ]
            assert annals.run("trace", "sale/815") == events

            table = annals.printed("trace", "sale/815", "--format", "table")
            start = table.index("WHAT")
            tree = [re.sub(r"(?<=\w)  +", " @ ", line[start:]) for line in table.splitlines()[1:]]
            # A delivery's time is rough, so it may come anywhere among the first event's branches.
            tree = [re.sub("^[├└]─", "+-", line) for line in tree]
            tree.remove("+- message delivered @ sink news")
            assert tree == [
                "Placed @ order-1, from /shop",
                "+- step pay of checkout, done @ Withdraw to account-7",
                "│  └─ Withdrew @ account-7",
                "│     └─ step ship of checkout, done @ Ship to far",
                "│        └─ Shipped @ parcel-1, from /warehouse",
                "+- Thanked @ mail-1, from /shop",
                "saga checkout is completed @ order-1",
            ]


def test_waits_are_from_the_cause_whatever_the_order_of_arrival(empty):
    ids = [str(uuid.uuid4()) for _ in range(4)]

    def event(n, second, cause):
        time = f"2020-01-01T00:00:{second:02}Z"
        return {"stream": f"s-{n}", "id": ids[n], "time": time, "correlation": "c", "causation": cause}

    empty.append(
        event(2, 9, ids[0].upper()), event(1, 4, ids[0]), event(0, 1, ids[1]), event(3, 20, "unknown")
    )
    empty.append({"stream": "gone-1", "correlation": "c"}, {"stream": "other-1", "correlation": "d"})
    empty.send("/v1/streams/gone-1", method="DELETE")
    assert [(it["stream"], it["depth"], it["wait_seconds"]) for it in empty.run("trace", "c")] == [
        ("s-0", 0, None),
        ("s-1", 1, 3),
        ("s-2", 1, 8),
        ("s-3", 0, 11),
    ]
    assert empty.call("/v1/traces/none")["events"] == []
    code, _, error = empty.attempt("trace", "none")
    assert code == 1 and "correlation id none" in error


def test_a_transaction_that_is_named_after_its_first_event_includes_that(empty):
    empty.apply("account.aggregate.js", ACCOUNT)
    empty.command("account/7/Deposit", {"amount": 100})
    empty.apply("checkout.saga.js", CHECKOUT.replace(SHIP, "saga.complete()"))
    empty.append({"stream": "order-1", "type": "Placed"})
    instance = empty.instance("checkout/order-1", "completed")
    assert [
        (it["type"], it["depth"], len(it["steps"])) for it in empty.run("trace", instance["correlation"])
    ] == [
        ("Placed", 0, 1),
        ("Withdrew", 1, 0),
    ]
    variants = empty.call("/v1/process")["variant_counts"]
    assert [variant["activities"] for variant in variants] == [["Deposited"], ["Placed", "Withdrew"]]


def test_an_undo_is_marked_and_has_its_outcome_though_its_cause_is_of_no_transaction(empty):
    empty.apply("account.aggregate.js", ACCOUNT)
    empty.command("account/7/Deposit", {"amount": 100})
    empty.apply(
        "checkout.saga.js",
        f"""start: 'now', key: (event) => event.stream, starts: ['Placed'], steps: {{ pay: {{ {REFUND} }} }},
        on: {{ Placed: (saga) => {PAY}, Cancelled: (saga) => saga.compensate() }}""",
    )
    empty.append({"stream": "order-1", "type": "Placed", "correlation": "c"})
    empty.instance("checkout/order-1", holds=lambda it: it["steps"] and it["steps"][0]["status"] == "done")
    empty.append({"stream": "order-1", "type": "Cancelled"})
    empty.instance("checkout/order-1", "compensated")
    _, withdrew, deposited = empty.run("trace", "c")
    [undo] = withdrew["steps"]
    assert undo["undoes"] and (deposited["step"], deposited["depth"]) == (undo["key"], 2)
    assert "undo pay of checkout, done" in empty.printed("trace", "c", "--format", "table")


def test_a_very_long_chain_is_cut_and_says_so(empty):
    ids = [str(uuid.UUID(int=n + 1)) for n in range(10_002)]
    empty.append(
        *[{"stream": "a", "id": ids[n + 1], "causation": ids[n], "correlation": "c"} for n in range(10_001)]
    )
    code, printed, error = empty.attempt("trace", "c", "--format", "table")
    assert (code, printed.count("\n")) == (0, 10_001) and "only the first 10000" in error


@pytest.mark.tls
def test_a_user_who_may_not_see_sagas_gets_no_steps(annals, tmp_path):
    for name, keys in [
        ("account.aggregate.js", ACCOUNT),
        ("checkout.saga.js", CHECKOUT.replace(SHIP, "saga.complete()")),
    ]:
        (tmp_path / name).write_text(f"export default {{ {keys} }}")
        annals("apply", tmp_path / name)
    annals("user", "create", "ola", input="ola-password")
    annals("append", "order-1", "Placed", "{}", "--correlation", "c")
    for user, steps in [("admin", 1), ("ola", 0)]:
        [event] = annals("trace", "c", user=user).splitlines()
        assert len(json.loads(event)["steps"]) == steps
