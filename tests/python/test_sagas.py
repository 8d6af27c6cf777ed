"""Sagas as their users meet them, with aggregates and a service over HTTP."""

import json
import shutil
import threading
import time
import uuid

import pytest

from brokers import Webhook
from processes import Annals, eventually
from test_aggregates import ACCOUNT, together

SAGA = "from: { categories: ['job'] }, start: 'now', key: (event) => event.stream.split('.')[0], starts: ['Asked']"
PAY = "saga.send('pay', { aggregate: 'account', id: 7, command: 'Withdraw', data: { amount: 5 } })"
REFUND = (
    "undo: (saga, reply) => ({ aggregate: 'account', id: 7, command: 'Deposit', data: reply.events[0].data })"
)
SHIP = "saga.send('ship', { connection: 'far', command: 'Ship', data: { job: saga.key } })"


class Service(Webhook):
    """It gives each of `answers` once, and then the last for ever. A function is called for its answer."""

    def __init__(self):
        super().__init__()
        self.answers, self.requests, self.released = [200], [], threading.Event()
        self.answer = self.next_answer

    def next_answer(self, headers, body):
        self.requests.append(headers | {"body": json.loads(body)})
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        answer = answer() if callable(answer) else answer
        return (answer[0], {}, json.dumps(answer[1])) if isinstance(answer, tuple) else (answer, {})

    def hang(self):
        self.released.wait()

    def keys(self):
        return [request["idempotency-key"] for request in self.requests]


@pytest.fixture
def service():
    with Service() as service:
        yield service
        service.released.set()


@pytest.fixture
def annals(service):
    with Annals(far=service.make("in")) as annals:
        annals.apply("account.aggregate.js", ACCOUNT)
        annals.command("account/7/Deposit", {"amount": 100})
        yield annals


def checkout(annals, ship="", more=""):
    annals.apply(
        "s.saga.js",
        f"""{SAGA}, on: {{ Asked: (saga) => {PAY}, Cancelled: (saga) => saga.compensate(), Noted(saga) {{ saga.state.noted = true }} }},
        steps: {{ pay: {{ done: (saga) => {SHIP}, {REFUND} }},
            ship: {{ done(saga, reply) {{ saga.state.reply = reply; saga.complete() }}, {ship} }} }}, {more}""",
    )
    return tell(annals, "Asked", correlation="c")


def tell(annals, type, stream="job-1", **more):
    return annals.append({"stream": stream, "type": type, **more})


def steps(instance):
    return [(step["name"], step["status"]) for step in instance["steps"]]


def test_steps_follow_each_other_under_one_correlation_id(service, annals):
    service.answers = [503, None, (201, {"parcel": 9})]
    checkout(annals)
    instance = annals.instance("s/job-1", "completed")
    assert (instance["state"], steps(instance)) == (
        {"reply": {"parcel": 9}},
        [("pay", "done"), ("ship", "done")],
    )
    _, asked, paid = annals.events()
    assert (paid["type"], paid["correlation"], paid["causation"]) == ("Withdrew", "c", asked["id"])
    assert service.keys() == [instance["steps"][1]["key"]] * 3
    sent = service.requests[0]
    assert [sent[f"ce-{name}"] for name in ["id", "type", "correlationid", "causationid"]] == [
        service.keys()[0],
        "Ship",
        "c",
        paid["id"],
    ]
    assert sent["body"] == {"job": "job-1"}

    # It keeps its key, and only records what comes later.
    late = tell(annals, "Asked")
    assert [event["position"] for event in annals.run("saga", "show", "s", "job-1")[0]["late"]] == [late]
    assert [(one["key"], one["status"]) for one in annals.run("saga", "list", "s")] == [
        ("job-1", "completed")
    ]
    head = annals.status("saga/s")["position"]
    time.sleep(1.2)
    assert (annals.status("saga/s")["position"], annals.state("account/7")) == (head, {"balance": 95})


@pytest.mark.parametrize("status", [402, 409, 422])
def test_a_rejection_is_compensated(service, annals, status):
    service.answers = [(status, {"detail": "no"})]
    checkout(annals)
    instance = annals.instance("s/job-1", "compensated")
    assert steps(instance) == [("pay", "undone"), ("ship", "rejected"), ("pay", "done")]
    assert (instance["steps"][1]["reply"]["reason"], annals.state("account/7")) == ("no", {"balance": 100})


def test_a_lasting_failure_pauses_and_cancels_nothing(service, annals):
    service.answers = [401, 200]
    checkout(annals, "deadline: '1s'")
    assert "401" in annals.instance("s/job-1", "paused")["error"]
    time.sleep(1.2)
    annals.restart()
    assert "paused or have failed: 1" in annals.until("saga/s", lambda status: status["error"])["error"]
    assert (len(service.requests), annals.state("account/7")) == (1, {"balance": 95})
    annals.run("saga", "resume", "s", "--all")
    annals.instance("s/job-1", "completed")
    assert len(set(service.keys())) == 1 and annals.status("saga/s")["error"] is None


def test_a_hung_call_is_retried_with_its_key_and_holds_up_no_event(service, annals):
    service.answers = [500, service.hang, 200]
    checkout(annals, "timeout: '500ms'")
    eventually(lambda: len(service.requests) >= 2)
    tell(annals, "Noted")
    assert annals.instance("s/job-1", "completed")["state"]["noted"]
    assert len(service.keys()) >= 3 and len(set(service.keys())) == 1


@pytest.mark.parametrize(
    ("type", "ship", "status"),
    [
        ("Shipped", "", "completed"),
        ("SHIP.REFUSED", "", "compensated"),
        ("Lost", "rejectedBy: ['Lost']", "compensated"),
    ],
)
def test_after_a_202_the_outcome_is_an_event_that_names_the_command(service, annals, type, ship, status):
    service.answers = [202]
    checkout(annals, ship)
    annals.instance("s/job-1", holds=lambda instance: ("ship", "accepted") in steps(instance))
    annals.restart()
    tell(annals, "Other", "elsewhere", causation=str(uuid.uuid4()))
    tell(annals, type, "elsewhere", causation=service.keys()[0], data={"n": 1})
    state = annals.instance("s/job-1", status)["state"]
    assert len(service.requests) == 1 and (status != "completed" or state["reply"]["data"] == {"n": 1})


@pytest.mark.parametrize("repair", ["retry", "event"])
def test_an_unknown_outcome_fails_the_instance_until_it_is_known(service, annals, repair):
    service.answers = [None]
    checkout(annals, "deadline: '600ms'")
    instance = annals.instance("s/job-1", "failed")
    assert (
        steps(instance) == [("pay", "done"), ("ship", "unknown")] and "ship is not known" in instance["error"]
    )
    assert [one["key"] for one in annals.run("saga", "list", "s", "--status", "failed")] == ["job-1"]
    service.answers = [422]
    if repair == "retry":
        annals.run("saga", "retry", "s", "job-1")
    else:
        tell(annals, "ShippingFailed", "notes", causation=service.keys()[0])
    annals.instance("s/job-1", "compensated")
    assert len(set(service.keys())) == 1 and annals.state("account/7") == {"balance": 100}


@pytest.mark.parametrize(
    ("ship", "status", "balance"), [("", "completed", 95), ("undo() {}", "compensated", 100)]
)
def test_a_step_that_turns_out_to_be_applied_is_undone_or_else_gone_on_from(
    service, annals, ship, status, balance
):
    service.answers = [None]
    checkout(annals, f"deadline: '600ms', {ship}")
    annals.instance("s/job-1", "failed")
    annals.restart()
    service.answers = [200]
    annals.run("saga", "retry", "s", "--all")
    assert annals.instance("s/job-1", status)["error"] is None and annals.state("account/7") == {
        "balance": balance
    }


def test_calls_that_hang_hold_up_no_other_instance_and_one_that_never_left_has_timed_out(service, annals):
    service.answers = [lambda: 200 if threading.current_thread().is_well else service.hang()]

    def answer(headers, body):
        threading.current_thread().is_well = headers["ce-subject"] == "job-2"
        return service.next_answer(headers, body)

    service.answer = answer
    annals.apply(
        "s.saga.js",
        f"""{SAGA}, on: {{ Asked(saga, {{ data }}) {{ for (let n = 0; n < data; n++) {SHIP} }} }},
        steps: {{ ship: {{ deadline: "5s", timeout: "1m", done: (saga) => saga.complete(), timedOut() {{}} }} }}""",
    )
    tell(annals, "Asked", data=600)
    eventually(lambda: len(service.requests) >= 128)
    tell(annals, "Asked", "job-2", data=1)
    annals.instance("s/job-2", "completed")
    instance = annals.instance(
        "s/job-1", holds=lambda it: {status for _, status in steps(it)} == {"unknown", "timedOut"}
    )
    assert not {step["key"] for step in instance["steps"] if step["status"] == "timedOut"} & set(
        service.keys()
    )


def test_a_misspelt_command_is_sent_anew_by_corrected_code_and_an_instance_can_be_given_up(annals):
    def saga(name):
        keys = f"{SAGA}, on: {{ Asked: (saga) => {PAY} }}, steps: {{ pay: {{ {REFUND} }} }}"
        annals.apply("s.saga.js", keys.replace(f"'{name}'", "'Misspelt'"))

    saga("Withdraw")
    tell(annals, "Asked")
    assert "has no command Misspelt" in annals.instance("s/job-1", "paused")["error"]
    saga("Deposit")
    annals.run("saga", "resume", "s", "job-1")
    annals.instance("s/job-1", holds=lambda instance: steps(instance) == [("pay", "done")])
    annals.run("saga", "compensate", "s", "job-1", "--yes")
    annals.instance("s/job-1", "failed")
    saga("")
    annals.run("saga", "retry", "s", "job-1")
    annals.instance("s/job-1", "compensated")
    assert annals.state("account/7") == {"balance": 100}


def test_a_last_command_that_is_not_carried_out_is_on_show(service, annals):
    service.answers = [422]
    annals.apply("s.saga.js", f"{SAGA}, on: {{ Asked(saga) {{ {SHIP}; saga.complete() }} }}")
    tell(annals, "Asked")
    eventually(lambda: "the step ship" in str(annals.call("/v1/sagas/s?status=completed")))


def test_instances_that_hang_in_the_engine_are_paused_and_the_others_go_on(annals):
    hang = "Array.prototype.reverse.call({ length: 2 ** 40 })"
    annals.apply(
        "s.saga.js", f"{SAGA}, on: {{ Asked: (saga) => saga.key === 'job-2' ? saga.complete() : {hang} }}"
    )
    annals.append(*({"stream": f"job-{n}", "type": "Asked"} for n in range(3)))
    annals.instance("s/job-2", "completed")
    assert [one["status"] for one in annals.call("/v1/sagas/s")] == ["paused", "paused", "completed"]


def test_steps_are_undone_in_reverse_and_an_undo_that_fails_can_be_retried(service, annals):
    annals.apply(
        "s.saga.js",
        f"""{SAGA}, on: {{ Asked(saga) {{ for (const n of [1, 2, 3]) saga.send("do", {{ connection: "far", command: "Do", data: n }}) }},
            Cancelled: (saga) => saga.compensate() }},
        steps: {{ do: {{ undo: (saga, reply, {{ data }}) => ({{ connection: "far", command: "Undo", data: -data }}) }} }}""",
    )
    service.answers = [200, 200, 200, 200, 422, 403, 200]
    tell(annals, "Asked")
    tell(annals, "Cancelled")
    for words in ["was rejected", "403"]:
        assert words in annals.instance("s/job-1", "failed")["error"]
        annals.call("/v1/sagas/s/job-1/retry", {})
    annals.instance("s/job-1", "compensated")
    assert [request["body"] for request in service.requests[3:]] == [-3, -2, -2, -2, -1]
    assert service.keys()[4] != service.keys()[5] == service.keys()[6]


def test_a_command_in_flight_is_fenced_or_undone_and_never_both(annals):
    annals.apply(
        "s.saga.js",
        f"""{SAGA}, on: {{ Asked(saga, {{ data }}) {{ {PAY}; saga.timer("stop", `${{data}}ms`) }} }},
        steps: {{ pay: {{ {REFUND} }} }}, timers: {{ stop: (saga) => saga.compensate() }}""",
    )
    annals.command("account/7/Deposit", {"amount": 9900})
    annals.append(
        *({"stream": f"job-{n}", "type": "Asked", "data": 1000 if n == 0 else n % 20} for n in range(1000))
    )
    eventually(lambda: len(annals.call("/v1/sagas/s?status=compensated&limit=1000")) == 1000)
    outcomes = [steps(annals.instance(f"s/job-{n}"))[0][1] for n in range(1000)]
    assert set(outcomes) == {"cancelled", "undone"}
    assert len(annals.events("type=Withdrew")) == outcomes.count("undone") and annals.state("account/7") == {
        "balance": 10000
    }


def test_timers_outlast_a_crash_and_the_loss_of_the_agenda_and_wait_for_earlier_events(annals):
    annals.apply(
        "s.saga.js",
        f"""{SAGA}, on: {{ Asked(saga) {{ saga.timer("late", "1h"); saga.timer("late", "2s") }}, Paid: (saga) => saga.timer("late", null) }},
        timers: {{ late: (saga) => saga.emit("notes", "Late", saga.key, {{ tags: ["t"] }}) }}""",
    )
    for key in ["job-1", "job-2"]:
        tell(annals, "Asked", key)
    annals.instance("s/job-2", "running")
    annals.order("saga/s", "pause")
    tell(annals, "Paid", "job-1")
    annals.crash()
    shutil.rmtree(annals.folder / "annals-data/workflows")
    time.sleep(2)
    annals.start()
    tell(annals, "Paid", "job-2")
    assert annals.send("/v1/sagas/s/job-1/pause", b"")[0] == 409
    annals.order("saga/s", "resume")
    assert annals.instance("s/job-1", holds=lambda instance: not instance["timers"])
    assert [event["data"] for event in annals.events("tag=t")] == ["job-2"]

    tell(annals, "Asked", "job-3")
    annals.instance("s/job-3", "running")
    annals.restart()
    eventually(lambda: [event["data"] for event in annals.events("tag=t")] == ["job-2", "job-3"])


def test_a_change_sends_nothing_for_the_past(service, annals):
    def saga(start, more):
        keys = f"start: '{start}', key: (event) => event.stream, starts: ['Asked'], on: {{ $any: (saga) => {SHIP} }}"
        annals.apply("s.saga.js", f"{keys}, from: {{ categories: ['job'{more}] }}")

    tell(annals, "Asked", "job-0")
    saga("now", "")
    tell(annals, "Asked")
    annals.instance("s/job-1", holds=lambda instance: steps(instance) == [("ship", "done")])
    tell(annals, "Asked", "task-1")
    saga("beginning", ", 'task'")
    annals.restart()
    tell(annals, "Asked", "task-2")
    annals.instance("s/task-2", holds=lambda instance: steps(instance) == [("ship", "done")])
    assert [request["body"]["job"] for request in service.requests] == ["job-1", "task-2"]
    assert annals.send("/v1/consumers/saga/s/reset", b"")[0] == 400


def test_only_the_try_that_returns_sends_anything(service, annals):
    handler = f"saga.state.tries = ++tries; {SHIP}; saga.emit('notes', 'Tried', tries); if (tries < 3) throw new Error('not yet')"
    text = f"let tries = 0; export default {{ {SAGA}, on: {{ Asked(saga) {{ {handler} }} }} }}"
    annals.call("/v1/definitions", {"files": {"s.saga.js": text}})
    tell(annals, "Asked")
    instance = annals.instance("s/job-1", holds=lambda instance: steps(instance) == [("ship", "done")])
    assert (instance["state"], instance["error"], len(service.requests)) == ({"tries": 3}, None, 1)
    assert [event["data"] for event in annals.events("stream=notes")] == [3]


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_one_key_has_one_instance(is_in_memory):
    annals = Annals()
    annals.environment = {"ANNALS_MEMORY": "true"} if is_in_memory else {}
    with annals:
        keys = f"{SAGA}, on: {{ Asked(saga) {{ saga.state.seen = (saga.state.seen ?? 0) + 1 }} }}"
        annals.apply("s.saga.js", keys)
        together(200, lambda n: tell(annals, "Asked", f"job-{n // 2}.{n}"))
        # There is no count of workers to change, so its one worker is replaced.
        annals.apply("s.saga.js", keys + ", timers: {}")
        is_in_memory or annals.restart()
        together(100, lambda n: tell(annals, "Asked", f"job-{n}"))
        for n in range(100):
            annals.instance(f"s/job-{n}", holds=lambda instance: instance["state"] == {"seen": 3})
        assert len(annals.call("/v1/sagas/s?limit=1000")) == 100


def test_a_hundred_replies_at_once_count_once_each(service, annals):
    service.answers = [202]
    annals.apply(
        "s.saga.js",
        f"""{SAGA}, on: {{ Asked(saga) {{ saga.state.count = 0; for (let n = 0; n < 100; n++) {SHIP} }} }},
        steps: {{ ship: {{ done(saga) {{ if (++saga.state.count >= 100) {{ saga.emit("notes", "All"); saga.complete() }} }} }} }}""",
    )
    tell(annals, "Asked")
    eventually(lambda: len(service.requests) == 100)
    keys = service.keys()
    # The repeats go to other streams, so that the store does not drop them.
    replies = [key for n, key in enumerate(keys) for _ in range(1 + (n < 10))]
    together(110, lambda n: tell(annals, "Shipped", f"reply-{n}", id=replies[n], causation=replies[n]))
    annals.instance("s/job-1", "completed")
    annals.restart()
    instance = annals.instance("s/job-1")
    assert (instance["state"], steps(instance)) == ({"count": 100}, [("ship", "done")] * 100)
    assert (len(annals.events("stream=notes")), annals.status("saga/s")["parked"]) == (1, 0)


def test_an_early_event_waits_for_its_instance(annals):
    annals.apply(
        "s.saga.js", f"{SAGA}, on: {{ $any(saga, {{ type }}) {{ (saga.state.seen ??= []).push(type) }} }}"
    )
    early = [tell(annals, type) for type in ["Paid", "Packed"]]
    assert [event["position"] for event in annals.instance("s/job-1", "waiting")["waiting"]] == early
    assert [one["key"] for one in annals.run("saga", "list", "s", "--status", "waiting")] == ["job-1"]
    annals.restart()
    tell(annals, "Asked")
    instance = annals.instance("s/job-1", "running")
    assert (instance["state"]["seen"], instance["waiting"]) == (["Asked", "Paid", "Packed"], [])


@pytest.mark.parametrize("fault", ["throw new Error('broken')", "for (;;);", "saga.emit('gone', 'T')"])
def test_a_broken_instance_is_paused_fixed_and_resumed_while_the_others_finish(annals, fault):
    def saga(fault):
        annals.apply(
            "s.saga.js",
            f"""{SAGA}, on: {{ Asked: (saga) => saga.send("one", {{ aggregate: "account", id: 7, command: "Check" }}),
                $any(saga, {{ type }}) {{ saga.state.seen.push(type) }} }},
            steps: {{ one: {{ done(saga) {{
                if (saga.key !== "job-7") return saga.complete();
                {fault};
                saga.state.seen = ["step 2"];
            }} }} }}""",
        )

    tell(annals, "T", "gone")
    assert annals.send("/v1/streams/gone?tombstone=true", method="DELETE")[0] < 300
    saga(fault)
    annals.append(*({"stream": f"job-{n}", "type": "Asked"} for n in range(100)))
    annals.instance("s/job-7", holds=lambda instance: instance["error"])
    annals.run("saga", "pause", "s", "job-7")
    eventually(lambda: len(annals.call("/v1/sagas/s?status=completed")) == 99)
    for type in ["A", "B"]:
        tell(annals, type, "job-7")
    saga("")
    instance = annals.instance("s/job-7", "paused", lambda instance: len(instance["waiting"]) == 2)
    assert instance["state"] == {} and "s.saga.js" in instance["error"]
    annals.run("saga", "resume", "s", "job-7")
    instance = annals.instance("s/job-7", "running")
    assert (instance["state"]["seen"], instance["error"], len(instance["steps"])) == (
        ["step 2", "A", "B"],
        None,
        1,
    )


def test_a_handler_that_keeps_throwing_pauses_its_instance_and_an_event_with_no_key_is_parked(annals):
    keys = "start: 'now', key: ({ data }) => data.key, starts: ['Asked'], on: { Asked: (saga) => saga.timer('none', '1s') }"
    annals.apply("s.saga.js", keys)
    annals.append(
        *(
            {"stream": "a", "type": "Asked", "data": data}
            for data in [{"key": 1}, {}, {"key": None}, {"key": 2}]
        )
    )
    assert '`timers` has no function "none"' in annals.instance("s/2", "paused")["error"]
    [parked] = annals.call("/v1/consumers/saga/s/parked")
    assert (parked["revision"], "`key` must return" in parked["reason"]) == (1, True)
    annals.apply("s.saga.js", keys.replace("data.key", "data.key ?? 3"))
    annals.order("saga/s", "replay")
    annals.instance("s/3")
    assert [one["key"] for one in annals.call("/v1/sagas/s")] == ["1", "2", "3"]


def test_a_long_instance_is_stored_in_room_that_grows_with_its_steps(annals):
    next = "saga.send('one', { aggregate: 'account', id: 7, command: 'Check' })"
    done = f"done(saga) {{ saga.state.n = (saga.state.n ?? 0) + 1; saga.state.n < 1000 ? {next} : saga.complete() }}"
    annals.apply("s.saga.js", f"{SAGA}, on: {{ Asked: (saga) => {next} }}, steps: {{ one: {{ {done} }} }}")
    tell(annals, "Asked")
    annals.instance("s/job-1", "completed")
    annals.restart()
    assert steps(annals.instance("s/job-1")) == [("one", "done")] * 1000
    log = b"".join(
        file.read_bytes().rstrip(b"\0") for file in (annals.folder / "annals-data/log").glob("*.log")
    )
    assert len(log.replace(b"\0", b"")) < 1000 * 4000
