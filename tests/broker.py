"""librdkafka's mock cluster, in a process of its own and on loopback only.

    with Broker() as broker:
        broker.produce("bars", [{"time": 1, "close": 2.5}], partition=0)
        source = Source(broker.address("bars"))

A topic is made by its first `produce`, with `PARTITIONS` partitions, or by `create`. Each keeps
about 5 MB. Clients are told a topic's id only with `Broker(ids=True)`.
"""

import contextlib
import ctypes
import json
import signal
import subprocess
import sys

import confluent_kafka.cimpl
from confluent_kafka import Producer

PARTITIONS = 4

_QUIET = {"log_level": 0, "enable.metrics.push": False}


class Broker:
    def __init__(self, *, ids=False):
        self._ids = ids

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = stack.enter_context(
                subprocess.Popen([sys.executable, __file__], **pipes)
            )
            stack.callback(self.kill)
            self.servers = self._process.stdout.readline().decode().strip()
            assert self.servers.startswith("127.0.0.1:")
            self._producer = Producer({"bootstrap.servers": self.servers, **_QUIET})
            if self._ids:
                self._call("set_controller_id", 1)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        del self._producer
        self._stack.close()

    def address(self, topic):
        return f"kafka://{self.servers}/{topic}"

    def create(self, topic, partitions):
        assert self._call("topic_create", topic, partitions, 1) == 0

    def make_anew(self, topic, partitions=PARTITIONS):
        assert self._call("topic_delete", topic) == 0
        self.create(topic, partitions)
        self._producer = Producer({"bootstrap.servers": self.servers, **_QUIET})

    def produce(self, topic, messages, partition=0, **options):
        """Returns once they are stored. A mapping is sent as JSON; options: key, timestamp."""
        errors = []
        self._producer.list_topics(topic, 30)
        for message in messages:
            self._producer.produce(
                topic,
                json.dumps(message) if isinstance(message, dict) else message,
                partition=partition,
                on_delivery=lambda error, _: errors.append(error),
                **options,
            )
        assert self._producer.flush(30) == 0
        assert not any(errors), errors

    @contextlib.contextmanager
    def frozen(self):
        """It keeps its connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _call(self, *call):
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        self._process.stdin.flush()
        return int(self._process.stdout.readline())


def _serve():
    """Run a cluster, and call the function of the mock's C API that each line of input names."""
    library, pointer = ctypes.CDLL(confluent_kafka.cimpl.__file__), ctypes.c_void_p
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = pointer
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    settings = pointer(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
    client = pointer(library.rd_kafka_new(0, settings, None, 0))
    cluster = pointer(library.rd_kafka_mock_cluster_new(client, 1))
    print(library.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)
    for name, *values in map(json.loads, sys.stdin):  # It ends with its parent.
        given = (each.encode() if isinstance(each, str) else each for each in values)
        print(getattr(library, f"rd_kafka_mock_{name}")(cluster, *given), flush=True)


if __name__ == "__main__":
    _serve()
