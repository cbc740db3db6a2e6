import logging
import os
import socket
import subprocess
import sys
import threading
import urllib.error
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import gymnasium
import needs
import pytest
from disks import BRIEFLY, PLANT, contents
from plants import simduct
from served import metrics, page, serving

import simduct as sd
from simduct.serve.endpoint import Endpoint
from simduct.testing.isolation import isolated

CARTPOLE, TOKEN = "simduct/CartPole-v0", "open-sesame"


def test_another_address_needs_a_token_before_anything_listens(monkeypatch, tmp_path):
    monkeypatch.delenv("SIMDUCT_TOKEN", raising=False)
    assert "needs a token" in simduct("serve", CARTPOLE, "--host", "0.0.0.0", status=2)
    assert "PEM" in simduct("serve", CARTPOLE, "--certificate", tmp_path / "none", status=2)
    monkeypatch.setenv("SIMDUCT_TOKEN", "two words")
    assert "two words" not in simduct("serve", CARTPOLE, status=2)


@pytest.fixture
def names(monkeypatch):
    """A table in place of the system's resolver, so that no query leaves this machine."""
    table, resolve = {}, socket.getaddrinfo

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        hosts = table.get(host, [host])
        return [a for h in hosts for a in resolve(h, port, family, type, 0, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.delenv("SIMDUCT_TOKEN_WITHOUT_TLS", raising=False)
    return table


@pytest.fixture
def dialled(monkeypatch, names):
    """The addresses that the client tries. No connection is made."""
    tried = []

    def refuse(address, *_):
        tried.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr(socket, "create_connection", refuse)
    return tried


@pytest.mark.parametrize(
    "host",
    [
        "192.0.2.1",
        "0.0.0.0",
        "[2001:db8::1]",
        "[::ffff:192.0.2.1]",
        "localhost",
        "localhost.example",
        "127.0.0.1.example",
        "mixed.example",
        "unknown.example",
    ],
)
def test_a_client_sends_no_token_in_the_clear(host, names, dialled, monkeypatch):
    names |= {name: ["192.0.2.1"] for name in ("localhost", "localhost.example")}
    names |= {"127.0.0.1.example": ["192.0.2.1"], "mixed.example": ["127.0.0.1", "192.0.2.1"]}
    with pytest.raises(sd.InputError, match=r"no TLS.*SIMDUCT_TOKEN_WITHOUT_TLS=1"):
        sd.connect(f"ws://{host}:8000", token=TOKEN)
    monkeypatch.setenv("SIMDUCT_TOKEN", TOKEN)
    monkeypatch.setenv("SIMDUCT_TOKEN_WITHOUT_TLS", "0")
    assert "no TLS" in simduct("eval", f"WS://{host}:8000", status=2)
    assert not dialled


def test_tls_loopback_consent_or_no_token_lets_a_client_connect(names, dialled, monkeypatch):
    def tried(url, token=TOKEN):
        dialled.clear()
        with pytest.raises(sd.FaultError, match="could not be reached"):
            sd.connect(url, token=token)
        return dialled

    names["bench.example"] = ["::1", "127.0.1.1"]
    assert tried("ws://bench.example:8") == [("::1", 8), ("127.0.1.1", 8)]  # Not the name again.
    assert tried("ws://[::ffff:127.0.0.1]:8") == [("::ffff:127.0.0.1", 8)]
    assert tried("wss://plant.example") == [("plant.example", 443)]
    assert tried("ws://plant.example", token="") == [("plant.example", 80)]
    monkeypatch.setenv("SIMDUCT_TOKEN_WITHOUT_TLS", "1")
    assert tried("ws://plant.example") == [("plant.example", 80)]


@contextmanager
def redirecting(location):
    """Yields the port of an HTTP server on loopback, and the request lines that it has got."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", location)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            requests.append(self.requestline)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


def test_a_client_follows_no_redirect_and_uses_no_proxy(monkeypatch):
    with redirecting("/") as (other, stray), redirecting(f"ws://127.0.0.1:{other}") as (port, got):
        for name in ("ws_proxy", "http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{other}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(sd.InputError, match=r"redirect|307"):
            sd.connect(f"ws://127.0.0.1:{port}", token=TOKEN)
    assert (got, stray) == (["GET / HTTP/1.1"], [])


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost"])
def test_a_server_accepts_no_token_in_the_clear(host, names, monkeypatch):
    """Making an `Endpoint` does not listen yet."""
    names["localhost"] = ["192.0.2.1"]
    with pytest.raises(sd.InputError, match=r"--certificate.*SIMDUCT_TOKEN_WITHOUT_TLS=1"):
        Endpoint(host=host, token=TOKEN)
    monkeypatch.setenv("SIMDUCT_TOKEN_WITHOUT_TLS", "1")
    assert Endpoint(host=host, token=TOKEN).admits([f"Bearer {TOKEN}"])
    with pytest.raises(sd.InputError, match="needs a token"):
        Endpoint(host=host, token=None)


ACROSS_A_NETWORK = """
import os, subprocess, simduct
from simduct.testing.servers import serving
subprocess.run("PATH=$PATH:/usr/sbin:/sbin ip addr add 192.0.2.1/32 dev lo", shell=True, check=True)
os.environ["SIMDUCT_TOKEN"] = "open-sesame"
consent = {"SIMDUCT_TOKEN_WITHOUT_TLS": "1"}
with serving("Pendulum-v1", "--host", "192.0.2.1", env=os.environ | consent) as served:
    try:
        simduct.connect(served.url)
    except simduct.InputError as error:
        print(error)
    os.environ |= consent
    print(simduct.connect(served.url, 2).reset(seed=0)[0].shape)
"""


@needs.namespace
@pytest.mark.slow
def test_each_side_must_consent_on_an_address_that_is_not_loopback():
    command = isolated(sys.executable, "-c", ACROSS_A_NETWORK)
    refusal, shape = subprocess.check_output(command, text=True).splitlines()
    assert "ws://192.0.2.1" in refusal
    assert "no TLS" in refusal
    assert shape == "(2, 3)"


@pytest.mark.slow
def test_a_token_is_asked_for_and_never_logged(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.delenv("SIMDUCT_TOKEN", raising=False)
    with serving(CARTPOLE, SIMDUCT_TOKEN=TOKEN) as served:
        for token in (None, "open-sesamE"):
            with pytest.raises(sd.InputError, match="token is missing or wrong"):
                sd.connect(served.url, token=token)
        with pytest.raises(urllib.error.HTTPError, match="401"):
            metrics(served.url)
        sd.connect(served.url, token=TOKEN).close()
        monkeypatch.setenv("SIMDUCT_TOKEN", TOKEN)
        sd.connect(served.url).close()
        assert page(served.url, "/health") == "ok\n"
        assert metrics(served.url, Authorization=f"Bearer {TOKEN}")["refusals_total token"] == 3
        served.process.terminate()
        said = served.process.stdout.read() + served.process.stderr.read()
    assert "sesam" not in said + caplog.text


@pytest.mark.slow
def test_a_token_goes_only_to_a_url_that_the_user_gives(tmp_path, monkeypatch):
    (plant := tmp_path / "plant.py").write_text(PLANT)
    run = tmp_path / "run"
    monkeypatch.setenv("SIMDUCT_TOKEN", TOKEN)
    with serving(plant, SIMDUCT_TOKEN=TOKEN) as served:
        simduct("train", served.url, "--out", run, *BRIEFLY)
        assert f"{served.url} --policy {run}" in simduct("eval", run, status=2)
        assert f"{served.url} --out {run} --resume" in simduct("train", "--resume", run, status=2)
        assert metrics(served.url, Authorization=f"Bearer {TOKEN}")["refusals_total token"] == 2
        simduct("train", served.url, "--out", run, "--resume", "--steps", 32)
        simduct("watch", served.url, "--policy", run, "--out", tmp_path / "played_by_workers.gif")
    assert not any(TOKEN.encode() in content for content in contents(run).values())
    with serving(plant) as public:
        record = run / "run.json"
        record.write_text(record.read_text().replace(served.url, public.url))
        simduct("eval", run, "--episodes", 1)


def test_workers_do_not_inherit_the_token(monkeypatch):
    monkeypatch.setenv("SIMDUCT_TOKEN", TOKEN)

    def make():
        env = gymnasium.make("CartPole-v1")
        env.inherited = {"SIMDUCT_TOKEN", "PATH"} & os.environ.keys()
        return env

    with closing(sd.supervise([make])) as envs:
        assert envs.get_attr("inherited")[0] == {"PATH"}


@needs.openssl
@pytest.mark.slow
def test_tls(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with serving(CARTPOLE, "--certificate", certificate, "--key", key) as served:
        with pytest.raises(sd.InputError, match=r"not trusted.*SSL_CERT_FILE"):
            sd.connect(served.url)
        with pytest.raises(sd.FaultError, match="could not be reached"):
            sd.connect(served.url.replace("wss", "ws"))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with closing(sd.connect(served.url, 2)) as envs:
            assert envs.reset(seed=0)[0].shape == (2, 4)
