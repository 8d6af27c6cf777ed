"""Sagas while the server is killed again and again."""

import json
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokers import Nats, Webhook, take
from processes import IS_LONG, PATIENCE, Annals, eventually

pytestmark = pytest.mark.timeout(3 * PATIENCE)
COUNT = 10_000 if IS_LONG else 2000
ACCOUNTS, OPENING = 50, 3 * COUNT // 10

# `by` names the transfer, and `why` its leg.
ACCOUNT = """initial: () => ({ balance: 0 }), on: { Moved: (state, { data }) => (state.balance += data.amount) }, commands: {
    Move: (state, data, { id }) =>
        data.why === "debit" && state.balance + data.amount < 0 || data.why === "credit" && id === "0"
            ? reject("no") : [{ type: "Moved", data }],
}"""
TRANSFER = "on: { Asked() {} }, commands: { Ask: (_, data) => [{ type: 'Asked', data }] }"
SAGA = """
const move = ({ key, state }, id, sign, why) => {
  const command = { command: "Move", data: { by: key, why, amount: sign * state.amount } };
  return id === "bank" ? { connection: "bank", ...command } : { aggregate: "account", id, ...command };
};
const debit = { done: (saga) => saga.send("credit", move(saga, saga.state.to, 1, "credit")), undo: (saga) => move(saga, saga.state.from, 1, "refund") };
export default {
  from: { categories: ["transfer"] }, start: "now", key: (event) => event.stream, starts: ["Asked"],
  on: {
    Asked(saga, { data }) {
      saga.state = data;
      saga.send(data.hurried ? "hurried" : "debit", move(saga, data.from, -1, "debit"));
      saga.timer("tooLate", data.patience);
    },
  },
  steps: {
    debit,
    hurried: { ...debit, deadline: "2ms" },
    credit: { deadline: "3s", timeout: "300ms", done: (saga) => saga.complete(), undo: (saga) => move(saga, saga.state.to, -1, "recall") },
  },
  timers: { tooLate: (saga) => saga.compensate() },
};"""


class Bank(Webhook):
    """It carries out each key once, and is unreliable about saying so."""

    def __init__(self):
        super().__init__()
        self.chance, self.lock, self.answers, self.moves = random.Random(1), threading.Lock(), {}, []
        self.mishaps, self.answer = Counter(), self.move

    def move(self, headers, body):
        move, key = json.loads(body), headers["idempotency-key"]
        with self.lock:
            [mishap] = self.chance.choices([None, "down", "lost", "slow"], [80, 8, 8, 4])
            self.mishaps[mishap] += 1
            if mishap == "down":
                return 503, {}
            if key not in self.answers:
                self.answers[key] = 422 if move["why"] == "credit" and move["amount"] % 10 == 0 else 200
                self.moves += [move] * (self.answers[key] == 200)
        time.sleep(0.5 if mishap == "slow" else 0)
        return None if mishap == "lost" else self.answers[key], {}


def keep_killing(annals, is_done, seed):
    chance, kills = random.Random(seed), 0
    while kills < 5 or not is_done():
        time.sleep(chance.uniform(0.05, 0.6))
        annals.restart()
        kills += 1


def test_transfers_conserve_the_total_take_effect_once_and_all_end():
    chance = random.Random(2)
    transfers = [
        {
            "from": chance.randrange(ACCOUNTS),
            "to": "bank" if chance.random() < 0.3 else chance.randrange(ACCOUNTS),
            "amount": chance.randrange(1, 200),
            "hurried": chance.random() < 0.1,
            "patience": chance.choice(["1ms", "5ms", "100ms"] + ["1h"] * 9),
        }
        for _ in range(COUNT)
    ]
    with Bank() as bank, Annals(bank=bank.make("in")) as annals, ThreadPoolExecutor(32) as pool:
        annals.apply("account.aggregate.js", ACCOUNT)
        annals.apply("transfer.aggregate.js", TRANSFER)
        annals.call("/v1/definitions", {"files": {"move.saga.js": SAGA}})
        annals.append(
            *(
                {"stream": f"account-{n}", "type": "Moved", "data": {"amount": OPENING}}
                for n in range(ACCOUNTS)
            )
        )

        def ask(n):
            def attempt():
                try:
                    return annals.command(f"transfer/{n}/Ask", transfers[n], Idempotency_Key="k")[0] == 200
                except Exception:  # noqa: BLE001 (a kill can break a request in many ways)
                    return False

            eventually(attempt)

        asking = [pool.submit(ask, n) for n in range(COUNT)]
        keep_killing(annals, lambda: all(one.done() for one in asking), seed=3)
        [one.result() for one in asking]

        def ended():
            annals.run("saga", "retry", "move", "--all")
            statuses = {one["key"]: one["status"] for one in annals.call(f"/v1/sagas/move?limit={COUNT}")}
            return (
                len(statuses) == COUNT and set(statuses.values()) == {"completed", "compensated"} and statuses
            )

        statuses = eventually(ended)
        assert len(annals.events("category=transfer")) == COUNT
        moves = [event["data"] for event in annals.events("category=account")[ACCOUNTS:]] + bank.moves
        balances = [annals.state(f"account/{n}")["balance"] for n in range(ACCOUNTS)]
        assert sum(balances) + sum(move["amount"] for move in bank.moves) == ACCOUNTS * OPENING
        legs = {key: [] for key in statuses}
        for move in moves:
            legs[move["by"]].append(move["why"])
        shapes = Counter((statuses[key], *sorted(whys)) for key, whys in legs.items())
        assert set(shapes) == {
            ("completed", "credit", "debit"),
            ("compensated",),
            ("compensated", "debit", "refund"),
            ("compensated", "credit", "debit", "recall", "refund"),
        }
        assert len(bank.mishaps) == 4


@pytest.mark.servers
def test_each_committed_step_reaches_the_broker_under_one_id():
    with Nats() as broker, Annals(far=broker.make("replies")) as annals:
        # Without this the broker would hide the repeats.
        broker.do(
            lambda streams: streams.update_stream(name="replies", subjects=["replies"], duplicate_window=0.1)
        )
        send = "saga.send('reply', { connection: 'far', command: 'Reply', data: saga.key }); saga.complete()"
        annals.apply(
            "s.saga.js",
            f"start: 'now', key: (event) => event.data, starts: ['T'], on: {{ T(saga) {{ {send} }} }}",
        )
        chance = random.Random(4)
        for first in range(0, 10_000, 500):
            events = [{"stream": "s", "data": n} for n in range(first, first + 500)]
            annals.append(events[0])
            annals.instance(f"s/{first}", holds=lambda instance: instance["steps"][0]["status"] == "accepted")
            # A broker that is stopped takes the messages later, when there is nobody to hear that it has.
            is_stopped = first % 2000 == 0
            is_stopped and broker.child.send_signal(signal.SIGSTOP)
            annals.append(*events[1:])
            time.sleep(0.3 if is_stopped else chance.uniform(0, 0.02))
            annals.crash()
            broker.child.send_signal(signal.SIGCONT)
            time.sleep(0.4 * is_stopped)
            annals.start()
        taken = take(broker, "replies", lambda taken: len({body for _, body in taken}) == 10_000)
        assert len({(headers["ce-source"], headers["ce-id"], body) for headers, body in taken}) == 10_000
        assert len({headers["ce-id"] for headers, _ in taken}) == 10_000 < len(taken)
