"""The shop example, and `annals test`."""

import shutil
import subprocess
import sys

import pytest

from processes import ANNALS, ROOT, Annals, Process, eventually

SHOP = ROOT / "examples/shop"


class Partners(Process):
    def launch(self):
        return self.spawn(sys.executable, SHOP / "partners.py", self.port)


def rehearse(folder):
    ran = subprocess.run([ANNALS, "test", folder], capture_output=True, text=True, check=False)
    return ran.returncode, ran.stdout + ran.stderr


def test_its_own_tests_pass():
    code, printed = rehearse(SHOP)
    assert code == 0 and "All 10 passed" in printed and "news.sink.js is left out" in printed


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("account.aggregate.js", "> state.balance", "> 2 * state.balance", "no command was rejected"),
        ("checkout.saga.js", '"10m"', '"11m"', "the events are: none"),
        (
            "checkout.saga.js",
            'toAccount(saga, "Deposit")',
            "undefined",
            "account-7.balance is 60, and should be 100",
        ),
        ("checkout.saga.js", '"Ship", data', '"Send", data', "the commands sent are"),
        ("checkout.saga.js", "saga.complete();", "", 'status is "running", and should be "completed"'),
        ("checkout.saga.js", "saga.state = data;", "saga.stat.e = data;", "checkout.saga.js:24: TypeError"),
        ("orders.model.js", "sum(total)", "sum(total) + 1", "orders sales[0].total is 41"),
        ("orders.model.js", "insert into orders", "insert into ordrs", "no such table"),
        (
            "shop.test.js",
            'then: { rejected: "the voucher has been used" }',
            "then: {}",
            "`then` checks nothing",
        ),
        ("shop.test.js", "balance: 60", "balance: undefined", "balance is 60, and should be null"),
        ("shop.test.js", "states:", "state:", "unknown field `state`"),
    ],
)
def test_a_fault_fails_a_test_and_is_named(tmp_path, file, old, new, words):
    shutil.copytree(SHOP, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_text((SHOP / file).read_text().replace(old, new))
    code, printed = rehearse(tmp_path)
    assert code == 1 and words in printed


def test_the_walk_through_it_goes_as_the_guide_says():
    annals = Annals()
    with Partners() as partners:
        (annals.folder / "annals.toml").write_text(
            (SHOP / "annals.toml").read_text().replace("2114", str(partners.port))
        )
        with annals:
            annals.run("apply", SHOP, "--wait")
            annals.run("command", "stock", "lamp", "Receive", '{"quantity": 50}')
            annals.run("command", "account", "7", "Deposit", '{"amount": 1000}')
            for id, quantity, status in [("1", 2, "completed"), ("2", 20, "compensated")]:
                order = (
                    f'{{"account": "7", "product": "lamp", "quantity": {quantity}, "total": {20 * quantity}}}'
                )
                annals.run("command", "order", id, "Place", order)
                annals.instance(f"checkout/order-{id}", status)
            rows = annals.run("query", "orders", "--view", "of", "--param", "account=7")
            assert [(row["status"], row["reason"]) for row in rows] == [
                ("failed", "it is too heavy to ship"),
                ("shipped", None),
            ]
            assert annals.state("account/7") == {"balance": 960}
            eventually(lambda: (partners.folder / "output.txt").read_text().count("SHOP.ORDER.") == 2)
