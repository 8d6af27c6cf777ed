"""SQL over PostgreSQL's protocol, through psql, psycopg, asyncpg and pandas."""

import asyncio
import json
import os
import subprocess
import threading
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import asyncpg
import pandas
import psycopg
import pytest
import sqlalchemy
from kurrentdbclient import NewEvent, StreamState

from processes import eventually
from test_sql import ENDLESS

WHEN = datetime(2027, 1, 2, 10, 0, 0, 5, tzinfo=UTC)
ID = uuid.UUID(int=7)


@pytest.fixture
def orders(empty):
    first = {
        "stream": "order-1",
        "id": str(ID),
        "time": WHEN.isoformat(),
        "tags": ["a b", '"'],
        "data": {"total": 40.5},
    }
    empty.append(first, {"stream": "order-2", "time": "2027-01-05T00:00:00Z", "data": {"total": 2}})
    return empty


@pytest.mark.servers
def test_psql_asks_and_describes(orders):
    def psql(*commands):
        program = Path(os.environ["ANNALS_TEST_POSTGRES"]) / "bin/psql"
        arguments = [program, "-XAt", orders.sql_url, *(f"--command={command}" for command in commands)]
        ran = subprocess.run(arguments, capture_output=True, text=True, check=False)
        return ran.stdout + ran.stderr

    assert psql("select stream, data->>'total' from events; select 1") == "order-1|40.5\norder-2|2\n1\n"
    assert psql(r"\dt").startswith("public|events|table")
    assert "time|timestamp with time zone" in psql(r"\d events")
    assert psql("delete from events", "select count(*) from events").startswith("2\nERROR:  only queries")


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_gets_each_type_and_sends_each(orders, binary):
    with psycopg.connect(orders.sql_url) as connection:
        query = """select position, stream, time, data, tags, correlation, (data->>'total')::numeric, time::date, true,
            time - timestamptz '2027-01-01', 1.5::float, row_number() over (), null from events limit 1"""
        wait = timedelta(days=1, hours=10, microseconds=5)
        assert connection.execute(query, binary=binary).fetchall() == [
            (
                2,
                "order-1",
                WHEN,
                {"total": 40.5},
                ["a b", '"'],
                None,
                Decimal("40.5"),
                WHEN.date(),
                True,
                wait,
                1.5,
                1,
                None,
            )
        ]
        for test, value in [
            ("stream = %s", "order-1"),
            ("stream = any(%s)", ["order-1", "x,y"]),
            ("position = any(%s)", [2, 70_000]),
            ("position < %s", 3),
            ("position < %s", 2.5),
            ("position = %s", "2"),
            ("id = %s", ID),
            ("time = %s", WHEN),
            ("time < %s", "2027-01-03"),
            ("time::date = %s", date(2027, 1, 2)),
            ("time < timestamptz '2027-01-01' + %s", timedelta(days=2)),
            ("date_trunc(%s, time) = '2027-01-02'", "day"),
            ("(data->>'total')::numeric = %s", Decimal("40.5")),
            ("data->>%s = '40.5'", "total"),
            ("data @> %s", psycopg.types.json.Jsonb({"total": 40.5})),
            ("%s = any(tags)", "a b"),
            ("coalesce(%s, stream) = 'order-1'", None),
            ("true limit %s", 1),
        ]:
            for prepare in [False, True]:
                cursor = connection.execute(
                    f"select position from events where {test}", [value], binary=binary, prepare=prepare
                )
                assert cursor.fetchall() == [(2,)], test


def test_a_connection_outlives_errors_and_sees_each_append(orders):
    with psycopg.connect(orders.sql_url) as connection:
        for query, error in [
            ("select nope", psycopg.ProgrammingError),
            ("select 1 / 0", psycopg.DataError),
            ("delete from events", psycopg.errors.ReadOnlySqlTransaction),
            ("set time zone 'Europe/Oslo'", psycopg.NotSupportedError),
            ("set transaction isolation level serializable", psycopg.NotSupportedError),
            (f"set statement_timeout = '50ms'; {ENDLESS}", psycopg.errors.QueryCanceled),
        ]:
            with pytest.raises(error):
                connection.execute(query)
            connection.rollback()
        connection.execute("reset statement_timeout")
        for count in range(2, 10):
            assert connection.execute("select count(*) from events where stream <> %s", [""]).fetchone() == (
                count,
            )
            orders.append({"stream": "a"})


def test_a_query_is_cancelled_before_its_rows_and_among_them_and_by_leaving(empty):
    with psycopg.connect(empty.sql_url, autocommit=True) as connection:
        ended = threading.Event()
        canceller = threading.Thread(target=eventually, args=[lambda: connection.cancel() or ended.is_set()])
        canceller.start()
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute(ENDLESS)
        ended.set()
        canceller.join()
    with psycopg.connect(empty.sql_url, autocommit=True) as connection:
        rows = connection.cursor().stream("select * from generate_series(1, 1000000000000)")
        assert next(rows) == (1,)
        connection.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            list(rows)
        assert connection.execute("select 1").fetchone() == (1,)
        connection.pgconn.send_query(ENDLESS.encode())
        eventually(empty.analyses_running)
        connection.close()
    eventually(lambda: empty.analyses_running() == 0)


def test_asyncpg_has_statements_described_and_fetches_in_steps(stocked):
    async def ask():
        connection = await asyncpg.connect(stocked.sql_url)
        query = "select position, data, time from events where position > $1 and time > $2 and type = $3 order by 1"
        arguments = (5, datetime(2020, 1, 1, tzinfo=UTC), "Rare")
        whole = await connection.fetch(query, *arguments)
        async with connection.transaction():
            assert [row async for row in connection.cursor(query, *arguments, prefetch=7)] == whole
        await connection.close()
        return [(row["position"], json.loads(row["data"])) for row in whole]

    assert asyncio.run(ask()) == [
        (event["position"], event["data"]) for event in stocked.events("type=Rare&after=5")
    ]


@pytest.mark.filterwarnings("error")
def test_pandas_reads_through_sqlalchemy(orders):
    engine = sqlalchemy.create_engine(orders.sql_url.replace("postgresql", "postgresql+psycopg"))
    query = "select stream, time, (data->>'total')::numeric as total from events where position > %(after)s"
    for read in [pandas.read_sql, pandas.read_sql_query]:
        frame = read(query, engine, params={"after": 0})
        assert (frame["total"].sum(), frame["time"][0]) == (42.5, WHEN)
    engine.dispose()


def test_the_queries_that_grafanas_macros_make_work(orders):
    with psycopg.connect(orders.sql_url) as connection:
        assert connection.execute(
            "SELECT current_setting('server_version_num')::int/100 as version"
        ).fetchone() == (1500,)
        assert connection.execute("-- ping").pgresult.status == psycopg.pq.ExecStatus.EMPTY_QUERY
        series = """SELECT floor(extract(epoch from "time")/86400)*86400 AS "time", count(*) FROM events
            WHERE "time" BETWEEN '2027-01-01T00:00:00Z' AND '2027-01-04T00:00:00.123Z' GROUP BY 1 ORDER BY 1"""
        assert connection.execute(series).fetchall() == [(datetime(2027, 1, 2, tzinfo=UTC).timestamp(), 1)]


@pytest.mark.tls
def test_the_users_their_rights_and_the_certificate_are_the_servers(client, annals, sql_port, tmp_path):
    def connect(user, password, sslmode="verify-full"):
        trusted = tmp_path / "data/tls/cert.pem"
        return psycopg.connect(
            host="127.0.0.1",
            port=sql_port,
            user=user,
            password=password,
            sslmode=sslmode,
            sslrootcert=trusted,
            autocommit=True,
        )

    def streams(connection):
        return [stream for (stream,) in connection.execute("select stream from events order by 1")]

    annals("user", "create", "ola", "--role", "finance", input="ola-password")
    client.set_stream_metadata("pay-1", metadata={"$acl": {"$r": "finance"}})
    client.set_stream_metadata("pay-2", metadata={"$acl": {"$r": "hr"}})
    for stream in ["open-1", "pay-1", "pay-2"]:
        client.append_to_stream(stream, events=[NewEvent("T", b"{}")], current_version=StreamState.ANY)
    for refused, words in [
        (("ola", "wrong"), "login is wrong"),
        (("nobody", "ola-password"), "login is wrong"),
        (("ola", "ola-password", "disable"), "only TLS"),
    ]:
        with pytest.raises(psycopg.OperationalError, match=words):
            connect(*refused)
    token = json.loads(annals("token", "create", "charts", "--allow", "read", "--stream", "open-*"))["token"]
    with connect("admin", "admin-password") as admin, connect("$token", token) as narrow:
        assert (streams(admin), streams(narrow)) == (["open-1", "pay-1", "pay-2"], ["open-1"])
    with connect("ola", "ola-password") as ola:
        assert streams(ola) == ["open-1", "pay-1"]
        assert ola.execute("select count(*) from events where stream = 'pay-2'").fetchone() == (0,)
        client.set_stream_metadata("pay-1", metadata={"$acl": {"$r": "hr"}})
        assert streams(ola) == ["open-1"]
        annals("user", "delete", "ola", "--yes")
        with pytest.raises(psycopg.OperationalError):
            streams(ola)
