"""SQL's answers, against the same query with no index, against DuckDB and against PostgreSQL."""

import random
from datetime import datetime, timedelta
from decimal import Decimal

import duckdb
import psycopg
import pytest

from orders import CATEGORIES, EVENTS, START, TAGS, TYPES
from processes import IS_LONG, PATIENCE, Postgres

pytestmark = pytest.mark.timeout(3 * PATIENCE)

# No condition passes a limit, so DataFusion tests each one itself, on every event.
UNINDEXED = "(select * from events limit 1000000000)"


def condition(chance, recorded, depth):
    def pick(*choices):
        return chance.choice(choices)

    def name(column):
        usual = {
            "stream": f"{pick(*CATEGORIES)}-{chance.randrange(4)}",
            "category": pick(*CATEGORIES),
            "type": pick(*TYPES),
            "correlation": f"c{chance.randrange(3000)}",
            "tags": pick(*TAGS),
        }[column]
        return repr(
            usual if chance.random() < 0.9 else pick("", "plain", "order-1", "$ce-order", "$metadata")
        )

    def names(column):
        return ", ".join(name(column) for _ in range(chance.randint(1, 5)))

    if depth and chance.random() < 0.7:
        one, other = condition(chance, recorded, depth - 1), condition(chance, recorded, depth - 1)
        return pick(
            f"({one} and {other})", f"({one} and {other})", f"({one} or {other})", f"({one} and not {other})"
        )
    column, operator = (
        pick("stream", "category", "type", "correlation"),
        pick("=", "<", "<=", ">", ">=", "<>"),
    )
    position = pick(chance.randrange(EVENTS), chance.randrange(EVENTS), -1, 0, 10**18)
    time = START + timedelta(minutes=chance.randrange(EVENTS), microseconds=pick(0, 1))
    return pick(
        f"{column} = {name(column)}",
        f"{name(column)} = {column}",
        f"{column} {pick('in', 'in', 'not in')} ({names(column)})",
        f"stream like {pick('order-%', 'order-1%', 'gift_card-%', 'or_er-%', 'order%', '%-3')!r}",
        f"{name('tags')} = any(tags)",
        f"tags {pick('@>', '@>', '<@')} array[{names('tags')}]",
        f"array_has_any(tags, array[{names('tags')}])",
        f"position {operator} {position}",
        f"{position} {operator} position",
        f"position between {position} and {position + 300}",
        f"position in ({position}, {position + 5}, {position + 9}, {position + 700})",
        f"time {operator} '{time.isoformat()}'",
        f"time between '{time.isoformat()}' and timestamptz '{time.isoformat()}' + interval '3 hours'",
        f"time::date {operator} '{time.date()}'",
        f"(time at time zone 'Pacific/Auckland')::date {operator} '{time.date()}'",
        f"recorded {operator} '{pick(*recorded)}'",
        f"(data->>'total')::numeric {operator} {chance.randrange(1000)}",
        f"correlation is {pick('', 'not')} null",
    )


def test_random_queries_have_the_same_rows_with_and_without_the_index(stocked):
    recorded = [time for (time,) in stocked.sql("select distinct recorded from events")]
    indexed = with_rows = 0
    for seed in range(count := 1000 if IS_LONG else 120):
        chance = random.Random(seed)
        where = condition(chance, recorded, 2)
        query = chance.choice(
            [
                "select count(*), sum(position), sum(position * position % 1009) from {} where {}",
                "select position, stream from {} where {} order by position desc limit 40",
                "select position, type from {} where {} order by position limit 40 offset 3",
                "select position from {} where {} order by recorded desc, position limit 40",
                "select type, count(*), min(position), max(position) from {} where {} group by 1 order by 1",
            ]
        )
        rows = stocked.sql(query.format("events", where))
        assert rows == stocked.sql(query.format(UNINDEXED, where)), (seed, query, where)
        indexed += "index=[" in str(stocked.sql("explain " + query.format("events", where)))
        with_rows += bool(rows and rows[0][0])
    assert indexed > count / 4 and with_rows > count / 2, (indexed, with_rows)
    assert "no index" in str(stocked.sql(f"explain select type from {UNINDEXED} where stream = 'order-3'"))


@pytest.mark.parametrize(
    ("rest", "shown"),
    [
        ("where stream = 'order-3'", "index=[stream order-3]"),
        ("where category = 'cart' and type = 'Paid'", "index=[category cart and type Paid]"),
        ("where stream like 'order-%'", "index=[category order]"),
        ("where 'vip' = any(tags) or correlation = 'c1'", "index=[tag vip or correlation c1]"),
        ("where tags @> array['vip', 'eu']", "index=[tag vip and tag eu]"),
        ("where position between 70 and 79", "positions=70..80"),
        ("where recorded < '2020-01-01'", "positions=1..1,"),
        ("where time > '2026-01-09T12:00:00Z'", "since=2026-01-09T11:59:58Z"),
        ("where time > now() - interval '1 hour'", "since="),
        ("order by position desc limit 1", "Backwards"),
        ("where data->>'total' = '1'", "columns=[type]"),
    ],
)
def test_the_scan_takes_what_it_can(stocked, rest, shown):
    assert shown in str(stocked.sql(f"explain select type from events {rest}"))


def test_a_parallel_scan_keeps_its_order_and_leaves_out_what_a_read_does(stocked):
    positions = [(event["position"],) for event in stocked.events()]
    assert EVENTS - 2000 < len(positions) < EVENTS - 500
    assert stocked.sql("select position from events order by position") == positions
    assert stocked.sql("select position from events order by position desc") == positions[::-1]


def plain(value):
    if isinstance(value, Decimal | float):
        return pytest.approx(float(value), rel=1e-12)
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value


TOTAL = "(data->>'total')::numeric(10, 2)"
REAL_QUERIES = [
    f"select type, count(*), sum({TOTAL}), min({TOTAL}), max({TOTAL}) from events group by 1 order by 1",
    "select data->'to'->>'country' c, count(distinct stream) from events group by 1 order by 1 nulls last",
    f"select date_trunc('day', time) d, sum({TOTAL}) from events where type = 'Paid' group by 1 order by 1",
    "select stream, count(*) n from events group by 1 having count(*) > 50 order by n desc, stream",
    "select avg((data->>'total')::double precision), median((data->>'total')::double precision) from events",
    "select percentile_cont(0.95) within group (order by (data->>'total')::double precision) from events",
    "select tag, count(*) from (select unnest(tags) tag from events) group by 1 order by 1",
    "select data->'items'->0->>'sku' s, sum((data->'items'->0->>'quantity')::int) from events group by 1 order by 1",
    "select json_array_length(data->'items') n, count(*) filter (where correlation is null) from events group by 1 order by 1",
    """select before, type, count(*), max(extract(epoch from wait)) from (
        select type, lag(type) over w as before, time - lag(time) over w as wait from events
        window w as (partition by stream order by time, position)) where wait > interval '2 days' group by 1, 2 order by 1, 2""",
    """select count(*), min(p.position) from events p join events s on s.correlation = p.correlation
        where p.type = 'Paid' and s.type = 'Rare' and s.time - p.time between interval '1 day' and interval '9 days'""",
    """select count(*) from events p where type = 'Placed' and not exists (
        select 1 from events s where s.correlation = p.correlation and s.type = 'Shipped')""",
    """select stream, type from (select distinct on (stream) stream, type from events where category = 'cart'
        order by stream, position desc) order by 1""",
    f"""with daily as (select time::date d, sum({TOTAL}) total from events group by 1)
        select d, sum(total) over (order by d rows 6 preceding), rank() over (order by total desc) from daily order by 1""",
    f"select position from events where {TOTAL} = (select max({TOTAL}) from events where type = 'Rare') order by 1",
    "select category, type, count(*) from events group by rollup (category, type) order by 1, 2, 3",
    "select correlation from events where type = 'Rare' except select correlation from events where 'b2b' = any(tags) order by 1",
]


def test_real_queries_agree_with_duckdb(stocked, tmp_path):
    stocked.run("export", "--to", tmp_path / "all.jsonl")
    duck = duckdb.connect(config={"autoinstall_known_extensions": False})
    duck.execute(
        f"""create table events as select * replace (coalesce(tags, []) as tags),
            case when stream like '%-%' then split_part(stream, '-', 1) end as category
        from read_ndjson('{tmp_path}/all.jsonl', columns = {{position: 'bigint', stream: 'text', type: 'text',
            time: 'timestamp', data: 'json', tags: 'text[]', correlation: 'text'}})"""
    )
    with psycopg.connect(stocked.sql_url) as annals:
        for query in REAL_QUERIES:
            expected = [tuple(map(plain, row)) for row in duck.execute(query).fetchall()]
            rows = annals.execute(query).fetchall()
            found = [tuple(float(it) if isinstance(it, Decimal) else it for it in row) for row in rows]
            found = [tuple(plain(it) if isinstance(it, datetime) else it for it in row) for row in found]
            assert found == expected and expected, query


DATA = r"""'{"n": 40.5, "e": 1.5e3, "s": "\u00e9\"\n", "nil": null, "l": [1, "two", {"k": [true]}], "o": {"a": 1, "b": {}}}'::jsonb"""
EXPRESSIONS = [
    *(f"{DATA} ->> '{key}'" for key in ["n", "s", "nil", "none"]),
    *(
        f"{DATA} -> {path}"
        for path in ["'l'", "'l' -> 2 -> 'k'", "'l' -> -1", "'l' -> 9", "'o' -> 0", "'n' -> 'x'"]
    ),
    *(f"{DATA} #>> '{path}'" for path in ["{l,1}", "{l,2,k,0}", "{l,-3}", "{l,x}"]),
    *(
        f"{DATA} {test}"
        for test in ["? 'nil'", "? 'a'", "-> 'l' ? 'two'", "-> 'l' @> '1.0'", "-> 'l' @> '[3]'"]
    ),
    *(
        f"{DATA} @> '{part}'"
        for part in ['{"o": {"a": 1}}', '{"l": [{"k": []}]}', '{"l": 1}', '{"e": 1500}', "[]"]
    ),
    *(f"jsonb_typeof({DATA} -> '{key}')" for key in ["n", "s", "nil", "l", "o", "none"]),
    f"jsonb_array_length({DATA} -> 'l')",
    f"jsonb_array_elements({DATA} -> 'l')",
    f"jsonb_object_keys({DATA} -> 'o')",
    f"({DATA} ->> 'e')::numeric",
    f"({DATA} ->> 'n')::numeric * 1.1",
    f"({DATA} ->> 'n')::numeric::int",
    "2.7::float::int",
    "'16777217'::float",
    "7 / 2",
    "round(1 / 30000::numeric, 10)",
    "round(100 * sum(n) / count(*)::numeric, 8) from (values (1), (0), (0)) t(n)",
    "round('123456789012345678.5000000000'::numeric / '0.7'::numeric, 10)",
    f"'x' || ({DATA} ->> 'n')::numeric",
    *(
        f"extract({part} from timestamp '{one} 21:20:05' - timestamp '2020-01-01')::int"
        for part in ["day", "hour", "minute", "second"]
        for one in ["2020-10-13", "2019-10-13"]
    ),
    "timestamptz '2024-05-31T20:00:00Z' at time zone 'Asia/Tokyo'",
    "(timestamptz '2024-05-31T20:00:00Z' at time zone 'Asia/Tokyo') >= date '2024-06-01'",
    *(f"timestamp '2024-{day} 02:30:00' at time zone 'Europe/Oslo'" for day in ["03-31", "06-01", "10-27"]),
    "now() at time zone 'UTC' < '9999-12-31'",
    "count(distinct t), count(distinct t::date) from (values (timestamp '2020-01-01 01:00:00'), (timestamp '2020-01-01 02:00:00')) v(t)",
    "t::date, t::time, count(*) from (values (timestamp '2020-01-01 01:00:00')) v(t) group by 1, t::time order by t::date",
    "array['a', 'b'] @> '{b}', array['a'] && '{b,c}'",
    "count(*) from (values (1), (2), (null)) t(n) where n not in (select * from (values (1), (null)) u)",
    "count(*) from (values (1), (2), (null)) t(n) where n in (select * from (values (1), (null)) u) or n = 7",
    "'9999-01-01T00:00:00+02:00'::timestamptz",
    "timestamp '2020-03-01' - timestamp '2020-01-01' > interval '1 month'",
    "timestamp '2020-01-01' - timestamp '2020-01-03' < interval '-1 day'",
    "timestamp '2020-01-02' - timestamp '2020-01-01' in (interval '1 day', interval '1 hour')",
    "greatest(interval '30 hours', interval '1 day')",
    "extract(epoch from timestamp '2021-01-01 00:00:01.25' - timestamp '2020-01-01')::float",
]


@pytest.mark.servers
def test_expressions_mean_what_they_do_in_postgresql(empty):
    with Postgres() as peer, psycopg.connect(peer.url) as postgres, psycopg.connect(empty.sql_url) as annals:
        for query in (f"select {expression}" for expression in EXPRESSIONS):
            assert annals.execute(query).fetchall() == postgres.execute(query).fetchall(), query
