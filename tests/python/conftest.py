"""Gives each test a real server and the official client. `ANNALS_BIN` names the binary."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from kurrentdbclient import KurrentDBClient

ROOT = Path(__file__).resolve().parents[2]
ANNALS = os.environ.get("ANNALS_BIN", ROOT / "target/debug/annals")


@pytest.fixture
def address(tmp_path):
    command = [ANNALS, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path / "data"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield re.search(r"http://(\S+)", server.stdout.readline())[1]
        server.terminate()
        assert server.wait() == 0


@pytest.fixture
def client(address):
    with KurrentDBClient(f"kurrentdb://{address}?tls=false") as client:
        yield client


@pytest.fixture
def annals(address):
    """Runs a client command, and returns what it printed."""

    def run(*arguments):
        command = [ANNALS, *arguments, "--url", address]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def receipt_log():
    path = ROOT.parent / "shared/data/process/receipt/log.csv"
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path
