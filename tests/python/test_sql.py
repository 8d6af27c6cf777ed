"""SQL over HTTP and the command line: formats, parameters, refusals and limits."""

import csv
import io
import json
import socket
import urllib.request

import pyarrow.ipc
import pyarrow.parquet
import pytest

from orders import EVENTS
from processes import Annals, eventually

ENDLESS = "select count(*) from generate_series(1, 1000000000000) where value % 7 = 3"


@pytest.fixture
def annals(empty):
    order = '{"total": 12345678901234567890.50, "who": "=cmd()", "lines":\n[1, 2]}'
    first = f'{{"stream": "order-1", "type": "Placed", "data": {order}, "tags": ["vip"], "time": "2027-01-02T10:00:00Z"}}'
    assert empty.send("/v1/events", f'{{"events": [{first}]}}'.encode())[0] == 200
    empty.append({"stream": "plain", "data_base64": "AP8=", "metadata": {"by": "me"}, "correlation": "c"})
    return empty


def ask(annals, query, accept):
    request = urllib.request.Request(
        f"http://127.0.0.1:{annals.port}/v1/sql", json.dumps({"query": query}).encode(), {"accept": accept}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read()


def test_a_row_has_what_a_read_has_with_json_digit_for_digit(annals):
    rows, events = annals.call("/v1/sql", {"query": "select * from events"})["rows"], annals.events()
    for key in [
        "position",
        "stream",
        "revision",
        "id",
        "type",
        "data",
        "metadata",
        "correlation",
        "causation",
    ]:
        assert [row[key] for row in rows] == [event.get(key) for event in events]
    assert [(row["category"], row["tags"], row["data_bytes"]) for row in rows] == [
        ("order", ["vip"], None),
        (None, [], "00ff"),
    ]
    query = "select data->'total' a, (data->>'total')::numeric b, data->'lines' c, time from events limit 1"
    assert annals.printed("sql", query) == (
        '{"a":12345678901234567890.50,"b":12345678901234567890.5,"c":[1, 2],"time":"2027-01-02T10:00:00Z"}\n'
    )


def test_csv_arrow_and_files_have_the_same_rows_and_text_stays_text(annals, tmp_path):
    query = (
        """select data->>'who' who, data->'who' "@json", -position n, tags, '1}, x'::json error from events"""
    )
    sheet = [
        ["who", "'@json", "n", "tags", "error"],
        ["'=cmd()", "'=cmd()", "-2", '["vip"]', "1}, x"],
        ["", "", "-3", "[]", "1}, x"],
    ]
    assert list(csv.reader(io.StringIO(ask(annals, query, "text/csv").decode()))) == sheet
    assert list(csv.reader(io.StringIO(annals.printed("sql", query, "--format", "csv")))) == sheet
    table = pyarrow.ipc.open_stream(ask(annals, query, "application/vnd.apache.arrow.stream")).read_all()
    assert table["who"].to_pylist() == ["=cmd()", None]
    assert annals.run("sql", query, "--to", tmp_path / "a.PARQUET")[0]["rows"] == 2
    assert pyarrow.parquet.read_table(tmp_path / "a.PARQUET").to_pylist() == table.to_pylist()
    assert (
        annals.printed("sql", "select type, type from events where false", "--format", "csv")
        == "type,type_1\n"
    )


def test_an_export_as_parquet_has_every_event(stocked, tmp_path):
    stocked.run("export", "--category", "order", "--to", tmp_path / "orders.parquet")
    rows = pyarrow.parquet.read_table(tmp_path / "orders.parquet").to_pylist()
    events = stocked.events("category=order")
    assert len(events) > EVENTS / 4
    assert [(row["id"], json.loads(row["data"]), row["tags"]) for row in rows] == [
        (event["id"], event["data"], event.get("tags", [])) for event in events
    ]


def test_parameters_are_values_and_a_query_can_come_from_a_file(annals):
    assert annals.sql("select stream from events where stream = $1", ["x' or true --"]) == []
    query = "select position from events where time < $when and type = any($types) and data ? $key limit $n"
    assert annals.sql(query, {"when": "2027-01-03", "types": ["Placed", "T"], "key": "who", "n": 5}) == [(2,)]
    assert annals.run("sql", "select $a + 1 a, $b b", "-p", "a:=1", "-p", "b=1") == [{"a": 2, "b": "1"}]
    assert (
        "NAME:=100" in annals.attempt("sql", "select 1 from events where data->>'total' > $n", "-p", "n=9")[2]
    )
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        saved = "-- Ünïcödé\r\nSELECT COUNT(*) AS N\r\nFROM Events;\r\n\r\n".encode(encoding)
        assert annals.attempt("sql", input=saved)[:2] == (0, '{"n":2}\n')


def test_deleted_expired_and_internal_events_are_left_out(empty):
    empty.append(
        *[{"stream": name} for name in ["kept", "old", "gone", "$own"]], {"stream": "kept", "type": "$mine"}
    )
    empty.send("/v1/streams/old/metadata", b'{"$maxAge": 1}', method="PUT")
    empty.send("/v1/streams/gone", method="DELETE")
    eventually(lambda: empty.sql("select stream, type from events") == [("kept", "T")])
    assert empty.sql("select count(*) from events where stream in ('old', 'gone', '$own', '$$old')") == [(0,)]


def test_a_cast_meets_only_the_events_that_other_conditions_have_kept(empty):
    empty.append(
        {"stream": "a-1", "type": "Odd", "data": {"n": "n/a"}}, {"stream": "a-1", "data": {"n": 40.5}}
    )
    for test in ["(data->>'n')::numeric > 40", "data->>'n' > 40", "data->'n' between 40 and 41"]:
        assert empty.sql(f"select position from events where {test} and type <> 'Odd'") == [(3,)]


def test_what_is_wrong_or_would_be_is_refused_with_its_cause(annals, tmp_path):
    doubling = ", ".join(f"t{n + 1} as (select * from t{n} union all select * from t{n})" for n in range(40))
    for query, words in [
        ("", "0 statements"),
        ("select 1; select 2", "2 statements"),
        ("select 1 +", "cannot be parsed"),
        ("select nope from events", "No field named nope"),
        ("select * from orders", "the one table is events"),
        ("select $1", "$1 has been given no value"),
        ("select sum(data->>'total') from events", "so cast it"),
        ("select (data->>'who')::numeric from events", "try_cast"),
        ("select 2000000000::int * position::int from events", "overflow"),
        ("select sum(9000000000000000000 + position) from events", "too large for bigint"),
        ("select 1 from events order by data->'total'", "JSON has no order"),
        ("select 1 from events where data->'who' in ('me')", "->>"),
        ("select data || '{}' from events", "does not merge"),
        (
            "select 1 from events where correlation not in (select causation from events) or revision = 0",
            "EXISTS",
        ),
        ("select type from events except all select type from events", "leave out ALL"),
        ("select stream similar to 'a%' from events", "use LIKE"),
        ("select stream::varchar(3) from events", "with length"),
        (
            "select (select type from events b where b.stream = a.stream order by position limit 1) from events a",
            "DISTINCT ON",
        ),
        ("explain verbose select 1 from events", "no option"),
        ("select to_char(time, 'YYYY') from events", "%Y"),
        ("select * from events, jsonb_array_elements(data)", "select list"),
        *(
            (change, "only queries")
            for change in ["delete from events", "drop table events", "select 1 into t"]
        ),
        ("insert into events (stream) values ('a')", "only queries"),
        ("set datafusion.execution.batch_size = 1", "only queries"),
        (f"copy events to '{tmp_path}/out.csv'", "only queries"),
        (f"explain analyze copy events to '{tmp_path}/out.csv'", "only queries"),
        (f"create external table t stored as parquet location '{annals.folder}/annals.toml'", "only queries"),
        (f"select * from '{annals.folder}/annals.toml'", "not found"),
        ("select repeat('x', 2000000000)", "at most 1000"),
        ("select range(1, 10000000000)", "Invalid function"),
        ("select " + "1+" * 100_000 + "1", "words and operators"),
        ("select " + "1+" * 9000 + "1", "deep"),
        ("select " + "(" * 3000 + "1" + ")" * 3000, "nested too deeply"),
        ("select 1" + " union select 1" * 300, "joins and unions"),
        (f"with t0 as (select 1), {doubling} select * from t40", "each use of a WITH"),
        ("select 1" + " " * 300_000, "bytes"),
    ]:
        status, detail = annals.sql_refusal(query)
        assert status == 400 and words in detail, (query[:80], detail)
    assert not list(tmp_path.iterdir()) and annals.sql("select count(*) from events") == [(2,)]


def test_time_and_memory_are_limited_and_given_back():
    annals = Annals()
    annals.environment = {"ANNALS_SQL_MEMORY": "8", "ANNALS_SQL_TIMEOUT": "4"}
    with annals:
        assert annals.sql_refusal(ENDLESS, timeout="1h") == (504, annals.sql_refusal(ENDLESS)[1])
        assert "50ms" in annals.sql_refusal(ENDLESS, timeout="50ms")[1]
        sort = "select count(*) from (select value from generate_series(1, {}) order by value % 7 offset 1)"
        for _ in range(3):
            status, detail = annals.sql_refusal(sort.format(100_000_000))
            assert status == 503 and "8 MiB" in detail
        eventually(lambda: annals.analyses_running() == 0)
        assert annals.sql(sort.format(50_000)) == [(49_999,)]


@pytest.mark.parametrize("condition", ["true", "a.position + b.position + c.position = 1"])
def test_a_join_that_would_never_end_is_stopped(stocked, condition):
    query = f"select count(*) from events a, events b, events c where {condition}"
    assert stocked.sql_refusal(query, timeout="2s")[0] == 504
    eventually(lambda: stocked.analyses_running() == 0)


def test_large_events_do_not_make_large_batches(empty):
    data = {"body": "x" * 100_000, "items": list(range(100))}
    empty.append(*[{"stream": "doc-1", "data": data}] * 200)
    query = """select sum(length(data->>'body')) from (select data, json_array_elements(data->'items') item from events)
        where item::int < 1000"""
    assert empty.sql("select count(*) from events where data ? 'body'") == [(200,)]
    before = empty.peak_megabytes()
    assert empty.sql(query) == [(2_000_000_000,)]
    assert empty.peak_megabytes() < before + 250


def test_closing_the_connection_cancels_a_query_and_appends_go_on_meanwhile(empty):
    body = json.dumps({"query": ENDLESS})
    request = f"POST /v1/sql HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    clients = [socket.create_connection(("127.0.0.1", empty.port)) for _ in range(6)]
    for client in clients:
        client.sendall(request.encode())
    eventually(lambda: empty.analyses_running() == 6)
    empty.append({"stream": "a"})
    assert empty.sql("select count(*) from events") == [(1,)]
    for client in clients:
        client.close()
    eventually(lambda: empty.analyses_running() == 0)


def test_a_failure_after_the_first_rows_is_never_taken_for_the_end(empty, tmp_path):
    query = "select value, 1 / (90000 - value) from generate_series(1, 100000)"
    code, printed, error = empty.attempt("sql", query)
    assert code == 1 and printed and "Divide by zero" in error
    for file in ["a.csv", "a.parquet"]:
        assert empty.attempt("sql", query, "--to", tmp_path / file)[0] == 1
    assert not list(tmp_path.iterdir())
