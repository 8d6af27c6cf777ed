"""Real servers, each on free ports of loopback with a folder of its own. `scripts/test` installs them."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from types import MappingProxyType

ROOT = Path(__file__).resolve().parents[2]
ANNALS = os.environ.get("ANNALS_BIN", ROOT / "target/debug/annals")
IS_LONG = "ANNALS_TEST_LONG" in os.environ
PATIENCE = 600 if IS_LONG else 100
# PostgreSQL and MariaDB do not run as root.
NOBODY = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(find):
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def works(action):
    try:
        action()
    except Exception:  # noqa: BLE001 (each client has its own errors)
        return False
    return True


class Process:
    runs_as = MappingProxyType({})

    def __init__(self):
        self.folder, self.port, self.child = Path(tempfile.mkdtemp()), free_port(), None
        self.more = []
        if self.runs_as:
            shutil.chown(self.folder, **self.runs_as)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def spawn(self, *command, **options):
        with open(self.folder / "output.txt", "ab") as log:
            arguments = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                map(str, command), **arguments, start_new_session=True, **self.runs_as, **options
            )

    def start(self):
        self.child = self.launch()
        eventually(lambda: self.child.poll() is not None or works(self.probe))
        assert self.child.poll() is None, (self.folder / "output.txt").read_text()

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def crash(self):
        """Ends it and its children, with no chance to save."""
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class Annals(Process):
    def __init__(self, **connections):
        super().__init__()
        self.environment, self.sql_port = {}, free_port()
        self.sql_url = f"postgresql://anyone@127.0.0.1:{self.sql_port}/annals"
        self.configure(**connections)

    def configure(self, **connections):
        lines = [
            f"connections.{name}.{key} = {json.dumps(value)}"
            for name, settings in connections.items()
            for key, value in settings.items()
        ]
        (self.folder / "annals.toml").write_text("\n".join(lines))

    def launch(self):
        ports = ["--listen", self.port, "--sql-listen", self.sql_port]
        return self.spawn(ANNALS, "serve", *ports, env={**os.environ, **self.environment})

    def probe(self):
        assert self.send("/health/live")[0] == 204

    def restart(self):
        self.crash()
        self.start()

    def send(self, path, body=None, headers=None, method=None):
        """Returns the status and the text."""
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", body, headers or {}, method=method
        )
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode()

    def call(self, path, body=None):
        status, text = self.send(path, None if body is None else json.dumps(body).encode())
        assert status == 200, text
        return json.loads(text)

    def attempt(self, *arguments, input=b""):
        """Runs a client command, and returns its exit code, its output and its errors."""
        command = [ANNALS, *arguments, "--url", f"http://127.0.0.1:{self.port}"]
        ran = subprocess.run(command, input=input, check=False, capture_output=True)
        return ran.returncode, ran.stdout.decode(), ran.stderr.decode()

    def printed(self, *arguments):
        code, printed, errors = self.attempt(*arguments)
        assert code == 0, errors
        return printed

    def run(self, *arguments):
        return [json.loads(line) for line in self.printed(*arguments).splitlines()]

    def sql(self, query, params=None):
        """Each row as a tuple."""
        return [
            tuple(row.values()) for row in self.call("/v1/sql", {"query": query, "params": params})["rows"]
        ]

    def sql_refusal(self, query, **more):
        status, text = self.send("/v1/sql", json.dumps({"query": query, **more}).encode())
        assert status != 200, text
        return status, json.loads(text)["detail"]

    def peak_megabytes(self):
        return int(first_match(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.child.pid}/status"))) / 1000

    def analyses_running(self):
        return int(re.search(r"^annals_analyses_running (\d+)", self.send("/metrics")[1], re.MULTILINE)[1])

    def apply(self, file, keys):
        return self.call("/v1/definitions", {"files": {file: f"export default {{ {keys} }}"}})["changes"]

    def append(self, *events):
        return self.call("/v1/events", {"events": [{"type": "T", **event} for event in events]})["position"]

    def events(self, query=""):
        return [json.loads(line) for line in self.send(f"/v1/events?{query}")[1].split("\n") if line]

    def status(self, consumer):
        return self.call(f"/v1/consumers/{consumer}")

    def order(self, consumer, action):
        return self.call(f"/v1/consumers/{consumer}/{action}", {})

    def until(self, consumer, holds):
        return eventually(lambda: (status := self.status(consumer)) and holds(status) and status)

    def settled(self, sink):
        return self.until(f"sink/{sink}", lambda status: status["lag"] == 0)

    def command(self, path, data=None, **headers):
        """`path` is AGGREGATE/ID/COMMAND. Returns the status and the answer."""
        aggregate, id, name = path.split("/")
        action = f"reverse/{name}" if name.isdigit() else f"commands/{name}"
        headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        status, text = self.send(
            f"/v1/aggregates/{aggregate}/{id}/{action}", json.dumps(data or {}).encode(), headers
        )
        return status, json.loads(text)

    def state(self, path):
        return self.call(f"/v1/aggregates/{path}")["state"]

    def instance(self, path, status=None, holds=lambda instance: True):
        """Waits for a saga's instance, at SAGA/KEY, to be so."""

        def find():
            code, text = self.send(f"/v1/sagas/{path}")
            instance = json.loads(text)
            return code == 200 and status in (None, instance["status"]) and holds(instance) and instance

        return eventually(find)

    def messages(self, query=""):
        return self.call(f"/v1/messages?{query}")


class Database(Process):
    runs_as = NOBODY

    def probe(self):
        self.sql("select 1;")

    def session(self):
        """A client that takes statements as they are written to it."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(self.client(), **pipes, text=True, bufsize=1)

    def sql(self, text):
        with self.session() as session:
            printed, error = session.communicate(text)
        assert session.returncode == 0, error
        return printed.strip()

    def make_outbox(self, table):
        command = [ANNALS, "outbox", "schema", "--database", self.kind, "--table", table]
        self.sql(subprocess.check_output(command, text=True))


class Postgres(Database):
    kind = "postgres"

    def __init__(self):
        super().__init__()
        self.bin = Path(os.environ["ANNALS_TEST_POSTGRES"]) / "bin"
        self.url = f"postgres://annals@127.0.0.1:{self.port}/postgres"
        assert (
            self.spawn(
                self.bin / "initdb",
                *["-A", "trust", "-U", "annals", "-E", "UTF8", "--locale=C", "-N", "data"],
            ).wait()
            == 0
        )

    def launch(self):
        return self.spawn(
            self.bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-p", self.port, *self.more
        )

    def client(self):
        return [self.bin / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url]

    def crash(self):
        # Each of its processes is a group of its own, and this has it end them all as in a crash.
        self.child.send_signal(signal.SIGQUIT)
        self.child.wait()


class MariaDb(Database):
    kind = "mysql"

    def __init__(self):
        super().__init__()
        self.url = f"mysql://root@127.0.0.1:{self.port}/test"
        self.options = ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=16M"]
        assert (
            self.spawn("mariadb-install-db", *self.options, "--auth-root-authentication-method=normal").wait()
            == 0
        )

    def launch(self):
        return self.spawn(
            "mariadbd",
            *self.options,
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--socket=socket",
            *self.more,
        )

    def client(self):
        return f"mariadb --no-defaults -BNn --default-character-set=utf8mb4 -h127.0.0.1 -P{self.port} -uroot test".split()


def first_match(pattern, path):
    return (found := re.search(pattern, path.read_text())) and found[1]
