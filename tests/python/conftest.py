"""Gives each test a real server and the official client. `ANNALS_BIN` names the binary."""

import os
import re
import subprocess
from contextlib import ExitStack

import pytest
from kurrentdbclient import KurrentDBClient

import orders
from processes import ANNALS, ROOT, Annals, free_port

ADMIN_PASSWORD = "admin-password"


@pytest.fixture
def tls(request):
    return request.node.get_closest_marker("tls") is not None


@pytest.fixture
def sql_port():
    return free_port()


@pytest.fixture
def address(tmp_path, tls, sql_port):
    command = [ANNALS, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path / "data", f"--tls={tls}"]
    environment = {**os.environ, "ANNALS_ADMIN_PASSWORD": ADMIN_PASSWORD, "ANNALS_SQL_LISTEN": str(sql_port)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        yield re.search(r"://(\S+)", server.stdout.readline())[1]
        server.terminate()
        assert server.wait() == 0


@pytest.fixture
def url(address, tmp_path, tls):
    def url(login, password):
        secure = f"{login}:{password}@{address}?tlsCaFile={tmp_path}/data/tls/cert.pem"
        return f"kurrentdb://{secure}" if tls else f"kurrentdb://{address}?tls=false"

    return url


@pytest.fixture
def connect(url):
    with ExitStack() as clients:
        yield lambda login, password: clients.enter_context(KurrentDBClient(url(login, password)))


@pytest.fixture
def client(connect):
    return connect("admin", ADMIN_PASSWORD)


@pytest.fixture
def annals(url):
    """Runs a client command, and returns what it printed."""

    def run(*arguments, input=None, user="admin"):
        command = [ANNALS, *arguments, "--url", url(user, f"{user}-password")]
        return subprocess.run(command, input=input, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def public_logs():
    path = ROOT.parent / "shared/data/process"
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path


@pytest.fixture
def receipt_log(public_logs):
    return public_logs / "receipt/log.csv"


@pytest.fixture(scope="session")
def stocked():
    """A server with enough events for a scan to use two cores. Tests only read it."""
    with Annals() as annals:
        orders.load(annals)
        yield annals


@pytest.fixture
def empty():
    with Annals() as annals:
        yield annals
