"""Gives each test a real server and the official client. `ANNALS_BIN` names the binary."""

import os
import re
import subprocess
from contextlib import ExitStack

import pytest
from kurrentdbclient import KurrentDBClient

from processes import ANNALS, ROOT

ADMIN_PASSWORD = "admin-password"


@pytest.fixture
def tls(request):
    return request.node.get_closest_marker("tls") is not None


@pytest.fixture
def address(tmp_path, tls):
    command = [ANNALS, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path / "data", f"--tls={tls}"]
    environment = {**os.environ, "ANNALS_ADMIN_PASSWORD": ADMIN_PASSWORD}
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
    """Runs a client command as the admin, and returns what it printed."""

    def run(*arguments, input=None):
        command = [ANNALS, *arguments, "--url", url("admin", ADMIN_PASSWORD)]
        return subprocess.run(command, input=input, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def receipt_log():
    path = ROOT.parent / "shared/data/process/receipt/log.csv"
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path
