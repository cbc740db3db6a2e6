"""librdkafka's mock cluster, in a process of its own and on loopback only.

    with Broker() as broker:
        broker.produce("bars", [{"time": 1, "close": 2.5}], partition=0)
        source = Source(broker.address("bars"))

A topic is made by its first `produce`, with `PARTITIONS` partitions. Each keeps about 5 MB.
"""

import contextlib
import json
import signal
import subprocess
import sys

from confluent_kafka import Producer

PARTITIONS = 4

_QUIET = {"log_level": 0, "enable.metrics.push": False}


class Broker:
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
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        del self._producer
        self._stack.close()

    def address(self, topic):
        return f"kafka://{self.servers}/{topic}"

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


if __name__ == "__main__":
    host = Producer({"test.mock.num.brokers": 1, **_QUIET})
    print(
        *(f"{b.host}:{b.port}" for b in host.list_topics(timeout=30).brokers.values()), flush=True
    )
    sys.stdin.read()  # It ends with its parent.
