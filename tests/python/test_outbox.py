"""Outbox tables in real databases, and the example that goes from one to a JMS consumer."""

import shutil
import subprocess
import uuid
from datetime import UTC, datetime

import pytest

from brokers import ActiveMq
from processes import PATIENCE, ROOT, Annals, MariaDb, Postgres, eventually

pytestmark = [pytest.mark.servers, pytest.mark.timeout(3 * PATIENCE)]


@pytest.fixture(scope="module", params=[Postgres, MariaDb], ids=lambda kind: kind.__name__)
def database(request):
    with request.param() as database:
        yield database


@pytest.fixture
def table():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture
def annals(database, table):
    with Annals(shop={"url": database.url}) as annals:
        annals.apply("shop.source.js", f"connection: 'shop', outbox: '{table}', categories: ['order']")
        yield annals


def insert(table, type, category="order"):
    return f"insert into {table} (aggregatetype, aggregateid, type, payload) values ('{category}', '1', '{type}', '{{}}');\n"


def caught_up(annals):
    now = datetime.now(UTC)
    annals.until(
        "source/shop",
        lambda status: datetime.fromisoformat(status.get("complete_as_of", "1970-01-01T00:00Z")) > now,
    )
    return annals.events()


def test_a_late_commit_is_not_skipped_and_a_rollback_is_never_sent(database, table, annals):
    assert table in annals.until("source/shop", lambda status: status["error"])["error"]
    database.make_outbox(table)
    with database.session() as late, database.session() as undone:
        for session, type in [(late, "Late"), (undone, "Undone")]:
            session.stdin.write(f"begin;\n{insert(table, type)}select 'done';\n")
            assert session.stdout.readline() == "done\n"
        database.sql(insert(table, "Prompt"))
        assert [event["type"] for event in caught_up(annals)] == ["Prompt"]
        late.communicate("commit;\n")
        undone.communicate("rollback;\n")
    events = caught_up(annals)
    assert [event["type"] for event in events] == ["Prompt", "Late"]
    assert database.sql(f"select count(relayed_at) from {table};") == "2"
    assert (
        abs(
            datetime.fromisoformat(events[0]["time"]) - datetime.fromisoformat(events[0]["recorded"])
        ).total_seconds()
        < PATIENCE
    )

    # As if Annals had been killed before it marked them.
    database.sql(f"update {table} set relayed_at = null;")
    assert caught_up(annals) == events


def test_debeziums_columns_work_and_its_rows_are_deleted(database, table, annals):
    ids = [uuid.UUID(int=n) for n in (3, 2, 1)]
    is_postgres = database.kind == "postgres"
    database.sql(
        f"""create table {table} (id {"uuid" if is_postgres else "binary(16)"} primary key, aggregatetype varchar(255),
            aggregateid varchar(255), type varchar(255), payload {"jsonb" if is_postgres else "json"}, timestamp bigint, trace_id text)
            {"" if is_postgres else "character set utf8mb4"};"""
    )
    values = [f"'{id}'" if is_postgres else f"x'{id.hex}'" for id in ids]
    rows = (
        f"""({id}, 'order', 'é', 'T', '{{"n": 1.10}}', {1600000000000 + n}, 'x')"""
        for n, id in enumerate(values)
    )
    database.sql(f"insert into {table} values {','.join(rows)};")
    events = caught_up(annals)
    assert [(event["id"], event["stream"], event["metadata"]["traceid"]) for event in events] == [
        (str(id), "order-é", "x") for id in ids
    ]
    assert events[0]["time"].startswith("2020-09-13T12:26:40") and "1.10" in annals.send("/v1/events")[1]
    assert database.sql(f"select count(*) from {table};") == "0"


def test_a_number_that_is_used_again_for_another_row_is_no_repeat(database, table, annals):
    database.sql(
        f"create table {table} (id bigint, aggregate_type text, aggregate_id text, type text, payload text);"
    )
    for count, payload in enumerate(["1", "2"], 1):
        database.sql(f"insert into {table} values (1, 'order', '1', 'T', '{payload}');")
        assert len(caught_up(annals)) == count


def test_no_row_is_deleted_unread(database, table, annals):
    def fill(id):
        rows = (f"({id or n}, 1, 'order', '1', 'T', '{n}')" for n in range(600))
        database.sql(f"insert into {table} values {','.join(rows)};")

    database.sql(
        f"create table {table} (id int, seq int, aggregatetype text, aggregateid text, type text, payload text);"
    )
    fill(id=None)
    assert len(caught_up(annals)) == 600

    database.sql(f"alter table {table} add tenant text, add schema_uri text;")
    database.sql(f"insert into {table} values (1, 1, 'order', '2', 'T', '1', 'north', 'order.json');")
    metadata = caught_up(annals)[-1]["metadata"]
    assert (metadata["tenant"], metadata["schemauri"]) == ("north", "order.json")

    database.sql(f"alter table {table} drop tenant, drop schema_uri;")
    fill(id=7)
    annals.until("source/shop", lambda status: "primary key" in (status["error"] or ""))
    assert database.sql(f"select count(*) from {table};") == "600"


def test_large_rows_come_a_few_at_a_time(database, table, annals):
    database.sql(
        f"create table {table}x (id int, aggregatetype text, aggregateid text, type text, payload json);"
    )
    rows = (
        f"({n}, 'order', '{n}', 'T', concat('\"', repeat('x', 900000), '\"'){'::json' * (database.kind == 'postgres')})"
        for n in range(50)
    )
    database.sql(f"insert into {table}x values {','.join(rows)}; alter table {table}x rename to {table};")
    assert [event["stream"] for event in caught_up(annals)] == [f"order-{n}" for n in range(50)]


def test_a_row_that_cannot_be_an_event_is_parked_and_can_be_replayed(database, table, annals):
    database.make_outbox(table)
    database.sql(insert(table, "Stray", "other") + insert(table, "$>") + insert(table, "Good"))
    assert [event["type"] for event in caught_up(annals)] == ["Good"]
    reasons = [parked["reason"] for parked in annals.run("consumers", "parked", "source", "shop")]
    assert "none of the source's categories" in reasons[0] and "start with $" in reasons[1]
    annals.apply("shop.source.js", f"connection: 'shop', outbox: '{table}'")
    assert annals.order("source/shop", "replay")["parked"] == 1
    assert [event["type"] for event in annals.events()] == ["Good", "Stray"]


def test_a_model_is_only_as_complete_as_the_sources_that_feed_it(database, table, annals):
    for name in ["order", "other"]:
        annals.apply(
            f"{name}.model.js",
            f"from: {{ categories: ['{name}'] }}, on: {{ $any() {{}} }}, views: {{ v: 'select 1' }}",
        )

    def as_of(model):
        return datetime.fromisoformat(annals.call(f"/v1/models/{model}/views/v?_fresh=any")["complete_as_of"])

    assert as_of("order").year == 1970
    database.make_outbox(table)
    began = datetime.now(UTC)
    eventually(lambda: as_of("order") > began)

    # The row is in the database before it is in the log, and the model lacks it from then.
    annals.order("model/order", "pause")
    annals.order("source/shop", "pause")
    database.sql(insert(table, "T"))
    committed = datetime.now(UTC)
    annals.order("source/shop", "resume")
    caught_up(annals)
    assert began < as_of("order") < committed
    annals.order("model/order", "resume")

    database.crash()
    down = datetime.now(UTC)
    try:
        for restart in [False, True]:
            restart and annals.restart()
            annals.until("source/shop", lambda status: status["error"])
            assert began.year == as_of("order").year and as_of("order") < down
            eventually(lambda: as_of("other") > down)
    finally:
        database.start()


def test_the_example_goes_from_a_transaction_to_a_jms_selector(tmp_path):
    example, annals = ROOT / "examples/outbox", Annals()
    shutil.copy(example / "annals.toml", annals.folder)
    with Postgres() as database, ActiveMq() as broker:
        annals.environment = {"PRODUCTION_DB": database.url, "JMS_BROKER": broker.make("")["url"]}
        with annals:
            database.make_outbox("outbox")
            annals.run("apply", example, "--wait")
            database.sql((example / "finish-order.sql").read_text())
            subprocess.run(
                [
                    "javac",
                    "-Xlint:all,-path",
                    "-Werror",
                    "-cp",
                    broker.libraries,
                    "-d",
                    tmp_path,
                    example / "Shipping.java",
                ],
                check=True,
            )
            java = ["java", "-cp", f"{tmp_path}:{broker.libraries}", "Shipping", broker.jms_url]
            id, *rest = subprocess.check_output(java, encoding="utf-8").splitlines()[-5:]
            text = '{"order": 4711, "item": "Chaise longue, écru"}'
            assert rest == ["urn:example:production-order:1", "sale-815", "queue://production.replies", text]
            annals.settled("production")
            [logged] = annals.run("messages", "--event", id)
            assert (logged["type"], logged["status"], logged["attempts"]) == (
                "PRODUCTION.ORDER.FINISHED",
                "delivered",
                1,
            )
