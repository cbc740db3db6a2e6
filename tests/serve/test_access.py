import logging
import subprocess
import urllib.error
from contextlib import closing

import needs
import pytest
from plants import simduct
from served import metrics, page, serving

import simduct as sd

CARTPOLE, TOKEN = "simduct/CartPole-v0", "open-sesame"


def test_another_address_needs_a_token_before_anything_listens(monkeypatch, tmp_path):
    monkeypatch.delenv("SIMDUCT_TOKEN", raising=False)
    assert "needs a token" in simduct("serve", CARTPOLE, "--host", "0.0.0.0", status=2)
    assert "PEM" in simduct("serve", CARTPOLE, "--certificate", tmp_path / "none", status=2)
    monkeypatch.setenv("SIMDUCT_TOKEN", "two words")
    assert "two words" not in simduct("serve", CARTPOLE, status=2)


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
