"""The receivers that sinks and sources are tested on, each reached with a client that is not Annals'.

`make` returns a new destination's connection settings, `reader` a function that takes what has come there, and `put` sends there.
A message is its headers, with `content-type` among them, and its body.
"""

import asyncio
import os
import queue
import signal
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import confluent_kafka
import nats
import pika
import stomp

from processes import Process, eventually, first_match, free_port

USUAL_LIMIT = 4 << 20


def emptied(messages):
    return [messages.get() for _ in range(messages.qsize())]


class Broker(Process):
    prefix, limit = "ce-", USUAL_LIMIT

    def set_limit(self, name, limit):
        """Returns what that changes in the connection's settings."""
        self.limit = limit
        self.crash()
        self.start()
        return {}


class Nats(Broker):
    def launch(self):
        (self.folder / "nats.conf").write_text(f"max_payload: {USUAL_LIMIT}")
        return self.spawn(
            "nats-server",
            "-c",
            "nats.conf",
            "-a",
            "127.0.0.1",
            "-p",
            self.port,
            "-js",
            "-sd",
            ".",
            *self.more,
        )

    def probe(self):
        super().probe()
        if "--tls" not in self.more:
            self.do(lambda streams: streams.account_info())

    def do(self, work):
        async def connected():
            async with await nats.connect(f"nats://127.0.0.1:{self.port}", allow_reconnect=False) as client:
                return await work(client.jetstream())

        return asyncio.run(connected())

    def make(self, name, is_routed=True):
        if is_routed:
            self.do(lambda streams: streams.add_stream(name=name, subjects=[name]))
        return {"url": f"nats://127.0.0.1:{self.port}", "destination": name}

    def set_limit(self, name, limit):
        self.do(lambda streams: streams.update_stream(name=name, subjects=[name], max_msg_size=limit))
        return {}

    def put(self, name, messages):
        async def publish(streams):
            for headers, body in messages:
                await streams.publish(name, body, headers=headers or None)

        self.do(publish)

    @contextmanager
    def reader(self, name):
        async def fetch(streams):
            subscription, taken = await streams.pull_subscribe(name, "reader"), []
            while left := (await subscription.consumer_info()).num_pending:
                for message in await subscription.fetch(min(left, 500), timeout=30):
                    taken.append(({k.lower(): v for k, v in message.headers.items()}, message.data))
                    await message.ack()
            return taken

        yield lambda: self.do(fetch)


class RabbitMq(Broker):
    def __enter__(self):
        self.home, self.epmd_port = Path(os.environ["ANNALS_TEST_RABBITMQ"]), free_port()
        self.epmd = self.spawn(self.home / "bin/epmd", "-address", "127.0.0.1", "-port", self.epmd_port)
        return super().__enter__()

    def __exit__(self, *_):
        self.epmd.kill()
        self.epmd.wait()
        super().__exit__()

    def launch(self):
        settings = f"listeners.tcp.1 = 127.0.0.1:{self.port}\nmax_message_size = {self.limit}\n"
        (self.folder / "rabbitmq.conf").write_text(settings + "distribution.listener.interface = 127.0.0.1\n")
        own = {
            "CONFIG_FILE": "rabbitmq.conf",
            "MNESIA_BASE": "data",
            "LOG_BASE": "log",
            "ENABLED_PLUGINS_FILE": "plugins",
        }
        environment = {f"RABBITMQ_{key}": str(self.folder / name) for key, name in own.items()} | {
            "HOME": str(self.folder),
            "PATH": f"{self.home}/bin:{os.environ['PATH']}",
            "ERL_EPMD_PORT": str(self.epmd_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
        }
        return self.spawn(self.home / "lib/rabbitmq/sbin/rabbitmq-server", env=environment)

    @contextmanager
    def channel(self):
        with pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", self.port, heartbeat=0)
        ) as connection:
            yield connection.channel()

    def probe(self):
        super().probe()
        with self.channel():
            pass

    def make(self, name, is_routed=True):
        if is_routed:
            with self.channel() as channel:
                channel.queue_declare(name, durable=True)
        return {"url": f"amqp://guest:guest@127.0.0.1:{self.port}", "destination": name}

    def put(self, name, messages):
        with self.channel() as channel:
            channel.confirm_delivery()
            for headers, body in messages:
                others = {key: value for key, value in headers.items() if key != "content-type"}
                channel.basic_publish(
                    "", name, body, pika.BasicProperties(headers.get("content-type"), headers=others)
                )

    @contextmanager
    def reader(self, name):
        def take():
            with self.channel() as channel:
                count, taken = channel.queue_declare(name, passive=True).method.message_count, []
                for _, (method, properties, body) in zip(range(count), channel.consume(name), strict=False):
                    taken.append(
                        ((properties.headers or {}) | {"content-type": properties.content_type}, body)
                    )
                    channel.basic_ack(method.delivery_tag)
                return taken

        yield take


class ActiveMq(Broker):
    prefix, libraries = "ce_", "/usr/share/activemq/lib/*:/usr/share/activemq/lib/optional/*"

    def __init__(self):
        super().__init__()
        self.jms_url = f"tcp://127.0.0.1:{free_port()}"

    def launch(self):
        connectors = f"{self.jms_url},stomp://127.0.0.1:{self.port}?wireFormat.maxFrameSize={self.limit}"
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", self.libraries]
        main = "org.apache.activemq.console.command.ShellCommand"
        return self.spawn(*java, main, "start", f"broker:({connectors})?useJmx=false&advisorySupport=false")

    @contextmanager
    def connection(self, listener=None):
        connection = stomp.Connection12([("127.0.0.1", self.port)], auto_decode=False)
        connection.set_listener("own", listener or stomp.ConnectionListener())
        connection.connect(wait=True)
        yield connection
        connection.disconnect()

    def probe(self):
        super().probe()
        with self.connection():
            pass

    def make(self, name):
        return {"url": f"stomp://127.0.0.1:{self.port}", "destination": name}

    def put(self, name, messages):
        listener = stomp.WaitingListener("last")
        with self.connection(listener) as connection:
            for place, (headers, body) in enumerate(messages, 1):
                receipt = {"receipt": "last"} if place == len(messages) else {}
                connection.send(f"/queue/{name}", body, headers=headers | receipt)
            listener.wait_on_receipt()

    @contextmanager
    def reader(self, name):
        listener, messages = stomp.ConnectionListener(), queue.SimpleQueue()
        listener.on_message = lambda frame: messages.put((frame.headers, frame.body))
        with self.connection(listener) as connection:
            connection.subscribe(f"/queue/{name}", "reader")
            yield lambda: emptied(messages)


class Kafka(Broker):
    """librdkafka's mock cluster. It has only its memory, and keeps 5 MB of a partition, so it is frozen and not killed, and is
    read from the moment that a topic is made."""

    prefix = "ce_"

    def launch(self):
        self.readers = {}
        return self.spawn(
            "kcat",
            "-b",
            "127.0.0.1:1",
            "-X",
            "test.mock.num.brokers=1",
            "-C",
            "-t",
            "idle",
            "-q",
            "-d",
            "mock",
        )

    def probe(self):
        self.port = int(first_match(r"replaced with 127.0.0.1:(\d+)", self.folder / "output.txt"))

    def start(self):
        if self.child:
            self.child.send_signal(signal.SIGCONT)
        else:
            super().start()

    def crash(self):
        self.child.send_signal(signal.SIGSTOP)

    def __exit__(self, *_):
        for consumer in self.readers.values():
            consumer.close()
        super().crash()
        super().__exit__()

    def settings(self):
        return {"bootstrap.servers": f"127.0.0.1:{self.port}", "log_level": 0}

    def make(self, name):
        partitions = confluent_kafka.Producer(self.settings()).list_topics(name).topics[name].partitions
        settings = {"group.id": "reader", "queued.min.messages": 10**6, "queued.max.messages.kbytes": 2**20}
        self.readers[name] = confluent_kafka.Consumer(self.settings() | settings | {"fetch.wait.max.ms": 10})
        self.readers[name].assign([confluent_kafka.TopicPartition(name, number, 0) for number in partitions])
        return {"url": f"kafka://127.0.0.1:{self.port}", "destination": name}

    def set_limit(self, name, limit):
        return {'properties."message.max.bytes"': str(limit)}

    def put(self, name, messages):
        producer = confluent_kafka.Producer(self.settings())
        for headers, body in messages:
            producer.produce(name, body, key="one", headers=headers)
        producer.flush()

    @contextmanager
    def reader(self, name):
        def take():
            messages = [
                message for message in self.readers[name].consume(100_000, 0.05) if not message.error()
            ]
            return [
                ({key: value.decode() for key, value in it.headers()}, it.value() or b"") for it in messages
            ]

        yield take


class Webhook:
    """`answer` gives each request's status, headers and any body. A request counts as arrived if that is 204, and with no
    status its connection is dropped."""

    prefix = "ce-"

    def __init__(self):
        self.port, self.limit, self.messages = free_port(), USUAL_LIMIT, {}
        self.answer = lambda headers, body: (204 if len(body) <= self.limit else 413, {})

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()

    def start(self):
        webhook, is_up = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_POST(self):
                length, headers = (
                    int(self.headers["content-length"] or 0),
                    {k.lower(): v for k, v in self.headers.items()},
                )
                body = self.rfile.read(length)
                if not is_up.is_set() or len(body) < length:
                    self.close_connection = True
                    return
                status, more, text = (*webhook.answer(headers, body), "")[:3]
                if status is None:
                    self.close_connection = True
                    return
                if status == 204:
                    webhook.messages[self.path[1:]].put((headers, body))
                self.send_response_only(status)
                for header in ({"content-length": len(text)} | more).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(text.encode())

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

        ThreadingHTTPServer.request_queue_size = 128
        self.server, self.is_up = ThreadingHTTPServer(("127.0.0.1", self.port), Handler), is_up
        is_up.set()
        threading.Thread(target=self.server.serve_forever, args=[0.05]).start()

    def crash(self):
        self.is_up.clear()
        self.server.shutdown()
        self.server.server_close()

    def make(self, name):
        self.messages[name] = queue.SimpleQueue()
        return {"url": f"http://127.0.0.1:{self.port}/{name}"}

    def set_limit(self, name, limit):
        self.limit = limit
        return {}

    @contextmanager
    def reader(self, name):
        yield lambda: emptied(self.messages[name])


def take(broker, name, is_enough):
    """What has come, once that is enough. A number is as many messages."""
    taken, holds = [], is_enough if callable(is_enough) else lambda taken: len(taken) >= is_enough
    with broker.reader(name) as more:
        eventually(lambda: taken.extend(more()) or holds(taken))
    return taken
