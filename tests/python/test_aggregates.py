"""Aggregates as their users meet them."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from processes import Annals

ACCOUNT = """initial: () => ({ balance: 0 }),
    commands: {
        Deposit: (state, { amount }) => [{ type: "Deposited", data: { amount } }],
        Withdraw: (state, { amount }) => amount > state.balance ? reject("insufficient funds") : [{ type: "Withdrew", data: { amount } }],
        Check: () => [],
    },
    on: {
        Deposited(state, { data }) { state.balance += data.amount; },
        Withdrew: (state, { data }) => ({ ...state, balance: state.balance - data.amount }),
    },
    reverse: { Deposited: ({ data }) => ({ command: "Withdraw", data }) }"""


@pytest.fixture
def annals():
    with Annals() as annals:
        annals.apply("account.aggregate.js", ACCOUNT)
        yield annals


def together(count, work):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(work, range(count)))


def deposits(count, stream="account-7"):
    return [{"stream": stream, "type": "Deposited", "data": {"amount": 1}}] * count


def test_a_command_is_decided_on_the_state_and_the_past_can_be_seen(annals):
    assert annals.send("/v1/aggregates/account/7")[0] == 404
    status, first = annals.command("account/7/Deposit", {"amount": 5}, Annals_Correlation="c")
    assert (status, first["events"], first["revision"]) == (200, annals.events(), 0)
    assert (first["position"], first["events"][0]["correlation"]) == (first["events"][0]["position"], "c")
    status, refusal = annals.command("account/7/Withdraw", {"amount": 6})
    assert (status, refusal["reason"]) == (422, "insufficient funds")
    assert annals.run("command", "account", "7", "Withdraw", '{"amount": 2}')[0]["revision"] == 1
    assert annals.command("account/7/Check")[1]["events"] == []

    assert annals.run("state", "account", "7") == [{"state": {"balance": 3}, "revision": 1}]
    for query in ["revision=0", f"as_of={first['events'][0]['recorded']}"]:
        assert annals.call(f"/v1/aggregates/account/7?{query}") == {"state": {"balance": 5}, "revision": 0}
    assert [
        annals.send(f"/v1/aggregates/account/7?{query}")[0] for query in ["revision=2", "as_of=2020-01-01"]
    ] == [404] * 2
    assert annals.state("account/7") == {"balance": 3}
    assert "Check, Deposit, Withdraw" in annals.command("account/7/deposit")[1]["detail"]


def test_conflicts_with_other_writers_are_retried_unless_the_revision_is_given(annals):
    annals.append(*deposits(50))

    def work(n):
        return (
            annals.append(*deposits(1)) and None
            if n % 4 == 0
            else annals.command("account/7/Withdraw", {"amount": 1})[0]
        )

    statuses = together(400, work)
    assert set(statuses) == {None, 200, 422}
    balance = 0
    for event in annals.events():
        balance += 1 if event["type"] == "Deposited" else -1
        assert balance >= 0
    assert annals.state("account/7")["balance"] == balance == 150 - statuses.count(200)

    revision = annals.call("/v1/aggregates/account/7")["revision"]
    answers = together(
        8, lambda _: annals.command("account/7/Deposit", {"amount": 1}, If_Match=f'"{revision}"')
    )
    assert (
        sorted((status, answer.get("actual")) for status, answer in answers)
        == [(200, None)] + [(412, revision + 1)] * 7
    )
    assert [annals.command("account/8/Deposit", {"amount": 1}, If_None_Match="*")[0] for _ in range(2)] == [
        200,
        412,
    ]


def test_a_seat_is_not_sold_twice(annals):
    annals.apply("old.upcast.js", "SoldV1: () => ({ type: 'Sold' })")
    annals.apply(
        "ticket.aggregate.js",
        """on: { $any() {} }, commands: { Buy(state, { seat }, { read }) {
            const tags = [`seat:${seat}`];
            try {
                if (read({ types: ["Sold"], tags }).length > 0) reject("taken");
            } catch { /* This must make no difference. */ }
            return { type: "Sold", tags };
        } }""",
    )
    annals.append(
        {"stream": "old", "type": "SoldV1", "tags": ["seat:0"]},
        {"stream": "old", "type": "Cleaned", "tags": ["seat:1"]},
    )
    statuses = together(320, lambda n: annals.command(f"ticket/{n}/Buy", {"seat": n // 16})[0])
    assert [sorted(statuses[n : n + 16]) for n in range(0, 320, 16)] == [[422] * 16] + [
        [200] + [422] * 15
    ] * 19


def test_a_repeat_gets_the_first_answer_even_after_a_crash(annals):
    def send(name, key, id=7, **data):
        return annals.command(f"account/{id}/{name}", data, Idempotency_Key=key)

    rejected = send("Withdraw", "w", amount=5)
    first, *others = together(16, lambda _: send("Deposit", "d", amount=9, note=1))
    assert (rejected[0], first[0], others) == (422, 200, [first] * 15)
    annals.restart()
    assert [send("Withdraw", "w", amount=5), send("Deposit", "d", note=1, amount=9)] == [rejected, first]
    for status, answer in [send("Deposit", "d", amount=8), send("Withdraw", "d", amount=9, note=1)]:
        assert status == 409 and "another command or body" in answer["detail"]
    assert send("Deposit", "d", id=8, amount=1)[0] == 200
    assert annals.state("account/7") == {"balance": 9}


def test_an_event_is_reversed_once_and_only_if_it_can_be(annals):
    [deposit] = annals.command("account/7/Deposit", {"amount": 5}, Annals_Correlation="c")[1]["events"]
    annals.command("account/7/Withdraw", {"amount": 1})
    assert annals.command("account/7/0")[1]["reason"] == "insufficient funds"
    assert "irreversible" in annals.command("account/7/1")[1]["reason"]
    assert annals.command("account/7/2")[0] == 404
    annals.append(*deposits(50))
    assert (
        sorted(status for status, _ in together(8, lambda _: annals.command("account/7/0")))
        == [200] + [409] * 7
    )
    undone = annals.events()[-1]
    assert (undone["type"], undone["causation"], undone["correlation"]) == ("Withdrew", deposit["id"], "c")
    first, again = (annals.run("command", "account", "7", "--reverse", "2", "--key", "k") for _ in range(2))
    assert first == again and annals.state("account/7") == {"balance": 48}


def test_snapshots_are_used_can_be_deleted_and_do_not_outlast_the_code(annals):
    annals.append(*deposits(500))
    assert annals.state("account/7") == {"balance": 500}
    annals.crash()
    file = annals.folder / "annals-data/workflows/snapshots.db"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("""update snapshots set json = '{"balance": -1}'""")
    annals.start()
    assert (annals.state("account/7"), annals.state("account/7?revision=200")) == (
        {"balance": -1},
        {"balance": 201},
    )
    annals.apply("account.aggregate.js", ACCOUNT.replace("+= data", "+= 2 * data"))
    assert annals.state("account/7") == {"balance": 1000}
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("select json from snapshots").fetchall() == [('{"balance":1000}',)]
    for spoil in [lambda: None, lambda: (file.parent.mkdir(), file.write_text("junk" * 500))]:
        annals.crash()
        shutil.rmtree(file.parent)
        spoil()
        annals.start()
        assert annals.state("account/7") == {"balance": 1000}


def test_a_state_is_that_of_the_events_that_its_stream_shows(annals):
    annals.append(*deposits(300))
    assert annals.state("account/7") == {"balance": 300}
    annals.call("/v1/streams/$$account-7", {"events": [{"type": "$metadata", "data": {"$tb": 100}}]})
    assert annals.state("account/7") == {"balance": 200}
    annals.call("/v1/streams/$$account-7", {"events": [{"type": "$metadata", "data": {"$tb": 2**63 - 1}}]})
    assert annals.command("account/7/Withdraw", {"amount": 1})[0] == 422
    assert annals.command("account/7/Deposit", {"amount": 1})[1]["revision"] == 300
    assert annals.state("account/7") == {"balance": 1}


def test_an_event_with_no_handler_is_an_error_until_the_code_knows_it(annals):
    annals.append({"stream": "account-7", "type": "Credited", "data": {"amount": 3}})
    status, answer = annals.command("account/7/Deposit", {"amount": 1})
    assert (
        status == 500
        and "event 0 of account-7" in answer["detail"]
        and "no handler for Credited" in answer["detail"]
    )
    annals.apply("old.upcast.js", "Credited: () => ({ type: 'Deposited' })")
    assert annals.state("account/7") == {"balance": 3}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("throw new Error('oops')", "x.aggregate.js:2: Error: oops"),
        ("for (;;);", "ran for more than"),
        ("return [{ type: 'Good' }, { type: 'Unknown' }]", "no handler for Unknown"),
        ("return [{ type: 'Good' }, { type: 'Bad' }]", "TypeError"),
        ("return [{ type: 'Good', amount: 1 }]", "unknown field `amount`"),
        ("return [{ type: '$>' }]", "starts with $"),
        ("return 5", "must return a list"),
        ("return Promise.resolve([])", "remove `async`"),
        ("read({})", "name some streams"),
        ("read({ streams: data.none })", "streams is undefined"),
        ("for (let n = 0; ; n++) read({ tags: [`${n}`] })", "can read 100 selectors"),
    ],
)
def test_a_command_at_fault_stores_nothing_and_changes_nothing(annals, body, words):
    annals.apply(
        "x.aggregate.js",
        f"""initial: () => ({{ n: 0 }}), on: {{ Good: (state) => state.n++, Bad: (state) => state.no.such }}, commands: {{
            Faulty(state, data, {{ read }}) {{ state.n = 99; {body} }}, Fine: () => [{{ type: "Good" }}] }}""",
    )
    annals.command("x/1/Fine")
    status, answer = annals.command("x/1/Faulty", Idempotency_Key="k")
    assert status == 500 and words in answer["detail"]
    assert annals.command("x/1/Fine", Idempotency_Key="k")[1]["revision"] == 1
    assert annals.state("x/1") == {"n": 2}


@pytest.mark.parametrize(
    ("handler", "state"),
    [
        ("T: (s) => ({ b: s.a })", {"b": [1, 2]}),
        ("T(s) { return { b: s.a.map((n) => n) } }", {"b": [1, 2]}),
        ("T: (s) => { return {} }", {}),
        ("T: (s, { data }) => (s.a = data)", {"a": {"a": 3}}),
        ("T: (s) => s.a.push(3)", {"a": [1, 2, 3]}),
        ("T: (s) => Object.assign(s, { a: 1 })", {"a": 1}),
        ("T: (s) => s.a.splice(0, 1)", None),
        ("T: (s, { data }) => data", None),
    ],
)
def test_what_a_handler_returns_is_the_state_only_if_it_plainly_means_that(annals, handler, state):
    commands = "commands: { Do: () => ({ type: 'T', data: { a: 3 } }) }"
    annals.apply("x.aggregate.js", f"initial: () => ({{ a: [1, 2] }}), {commands}, on: {{ {handler} }}")
    answer = annals.command("x/1/Do")[1]
    assert "in braces" in answer["detail"] if state is None else annals.state("x/1") == state


def test_a_command_has_its_context_and_a_state_keeps_what_json_would_not(annals):
    annals.apply(
        "x.aggregate.js",
        """initial: () => ({ seen: new Set() }), on: { Noted: (state, { data }) => state.seen.add(data.id) },
        commands: { Note: (state, _, { id, now, user }) => [{ type: "Noted", data: { id, now, user, clock: Date.now(), had: state.seen.has(id) } }] }""",
    )
    first, second = (annals.command("x/a%2Fb/Note")[1]["events"][0] for _ in range(2))
    assert (first["stream"], first["data"]["id"], first["data"]["user"]) == ("x-a/b", "a/b", None)
    assert (
        first["data"]["now"][:19] == first["time"][:19]
        and abs(first["data"]["clock"] / 1000 - time.time()) < 100
    )
    assert (first["data"]["had"], second["data"]["had"]) == (False, True)


@pytest.mark.parametrize(
    ("file", "keys", "words"),
    [
        ("a-b.aggregate.js", ACCOUNT, "no hyphen"),
        ("a.aggregate.js", "on: {}", "no `commands`"),
        ("a.aggregate.js", f"{ACCOUNT}, from: {{}}", "`from` is not a key"),
        ("a.aggregate.js", f"{ACCOUNT}, initial: {{}}", "`initial` must be a function"),
        ("a.aggregate.js", f"{ACCOUNT}, initial: () => {{ n: 0 }}", "`initial` returns nothing"),
        ("a.saga.js", "start: 'now', starts: ['A'], on: { A() {} }", "no `key`"),
        ("a.saga.js", "key: () => 1, starts: ['A'], on: { A() {} }", "no `start`"),
        ("a.saga.js", "start: 'now', key: () => 1, starts: ['B'], on: { A() {} }", "no handler for it"),
        (
            "a.saga.js",
            "start: 'now', key: () => 1, starts: ['A'], on: { A() {} }, steps: { s: { Done() {} } }",
            "in the step s, `Done` is not",
        ),
        (
            "a.saga.js",
            "start: 'now', key: () => 1, starts: ['A'], on: { A() {} }, steps: { s: { deadline: 'soon' } }",
            "give a time",
        ),
    ],
)
def test_a_definition_that_is_at_fault_is_refused(annals, file, keys, words):
    status, text = annals.send(
        "/v1/definitions", json.dumps({"files": {file: f"export default {{ {keys} }}"}}).encode()
    )
    assert status == 422 and words in text
