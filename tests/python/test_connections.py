"""Connections with TLS reach a server whose certificate they trust, and no other."""

from contextlib import ExitStack

import pytest

from brokers import ActiveMq, Nats, RabbitMq, Webhook
from processes import Annals, MariaDb, Postgres, Process

pytestmark = pytest.mark.servers


class Front(Process):
    """Ends TLS for a server whose protocol starts with it."""

    def launch(self):
        return self.spawn(
            "socat",
            f"openssl-listen:{self.port},bind=127.0.0.1,fork,verify=0,cert=cert.pem,key=key.pem",
            *self.more,
        )


def certify(server, name="cert"):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", f"{name}.pem", "-keyout", "key.pem"]
    assert server.spawn(*command.split(), "-addext", "basicConstraints=CA:FALSE", *files).wait() == 0
    return str(server.folder / f"{name}.pem")


@pytest.mark.parametrize(
    "kind", [Webhook, Nats, RabbitMq, ActiveMq, Postgres, MariaDb], ids=lambda kind: kind.__name__
)
def test_the_certificate_is_checked(kind):
    with ExitStack() as stack:
        server = stack.enter_context(kind())
        is_database = kind in (Postgres, MariaDb)
        far = {"url": server.url} if is_database else server.make("d")
        front = server if is_database or kind == Nats else Front()
        other, own = certify(front, "other"), certify(front)
        if front is server:
            key = front.folder / "key.pem"
            server.more = {
                Nats: ["--tls", f"--tlscert={own}", f"--tlskey={key}"],
                Postgres: ["-l", f"--ssl_cert_file={own}", f"--ssl_key_file={key}"],
                MariaDb: [f"--ssl-cert={own}", f"--ssl-key={key}"],
            }[kind]
            server.crash()
            server.start()
        else:
            front.more = [f"tcp:127.0.0.1:{server.port}"]
            stack.enter_context(front)
        if is_database:
            server.make_outbox("outbox")
        else:
            secure = "s://" if kind in (Webhook, RabbitMq) else "+tls://"
            far["url"] = far["url"].replace("://", secure).replace(f":{server.port}", f":{front.port}")

        annals = stack.enter_context(Annals(good=far | {"ca_file": own}, bad=far | {"ca_file": other}))
        annals.append({"stream": "s"})
        consumer, keys = ("source", "outbox: 'outbox'") if is_database else ("sink", "start: 'beginning'")
        for name in ["good", "bad"]:
            annals.apply(f"{name}.{consumer}.js", f"connection: '{name}', {keys}")
        annals.until(
            f"{consumer}/good",
            lambda status: "complete_as_of" in status if is_database else status["lag"] == 0,
        )
        assert annals.status(f"{consumer}/good")["parked"] == 0
        assert "certificate" in annals.until(f"{consumer}/bad", lambda status: status["error"])["error"]
