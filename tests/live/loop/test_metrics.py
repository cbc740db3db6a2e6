import json
import re
import socket
import subprocess
import time
import urllib.parse
import urllib.request

import needs
import numpy as np
import psutil
import pytest
from plants import ROOT
from prometheus_client.parser import text_string_to_metric_families
from shop import guessing, query, shop, shop_data, traffic, trained

import simduct as sd
from simduct import live
from simduct.live.loop import batches

FOLDER = ROOT / "examples/monitoring"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(port, path, **parameters):
    address = f"http://127.0.0.1:{port}/{path}?{urllib.parse.urlencode(parameters)}"
    with DIRECT.open(address, timeout=30) as answer:
        return answer.read().decode()


def test_the_metrics_agree_with_the_ledger(tmp_path):
    orders, payments = traffic(0)
    payments[50], payments[200] = payments[200], payments[50]
    data = shop_data(tmp_path, [*orders[:9], (20, "u1", "x", "much"), *orders[9:]], payments)
    port, pages, addresses, ledger = free_port(), [], set(), tmp_path / "ledger"

    def watch(*_):
        pages.append(get(port, "metrics"))
        addresses.update(
            c.laddr.ip for c in psutil.Process().net_connections() if c.laddr[1] == port
        )

    task = shop(sandbox=live.Sandbox(penalty=0.5))
    totals = live.run(task, data, ledger, metrics_port=port, watch=watch)
    first, last = (
        [sample for family in text_string_to_metric_families(page) for sample in family.samples]
        for page in (pages[0], pages[-1])
    )

    def total(name, **labels):
        own = [
            s for s in last if s.name == f"simduct_{name}" and labels.items() <= s.labels.items()
        ]
        assert own, name
        return sum(sample.value for sample in own)

    assert addresses == {"127.0.0.1"}
    assert all(sample.name.startswith("simduct_") for sample in last)
    counters = [[s[:2] for s in each if s.name.endswith("_total")] for each in (first, last)]
    assert counters[0] == counters[1]
    assert total("decisions_total") == total("actions_total") == totals["decisions"] == 300
    assert total("outcomes_total") == totals["outcomes"]
    assert total("pending_outcomes") == totals["waiting"] > 0
    assert (
        total("refusals_total")
        == 2 * total("penalties_total")
        == totals["refusals"]["range of offer"]
    )
    for cause in ("late", "malformed"):
        assert total("events_aside_total", cause=cause) == totals["aside"][cause] > 0
    assert [(total("reward_total", sign="gain"),)] == query(
        ledger, "SELECT total(reward) FROM outcomes"
    )
    assert [(total("actions_total", band="80-100%"),)] == query(
        ledger, "SELECT count(*) FROM decisions WHERE action >= 2.4"
    )
    assert total("policy_info", role="incumbent", version="scripted") == 1
    assert total("source_lag_seconds", stream="orders") == pytest.approx(time.time(), abs=1000)
    with pytest.raises(OSError, match="refused"):
        get(port, "metrics")


def test_a_port_that_is_taken_is_refused_before_any_ledger_is_made(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(sd.InputError, match="in use"),
    ):
        live.run(guessing(), None, tmp_path / "ledger", metrics_port=server.getsockname()[1])
    assert not [*tmp_path.iterdir()]


@needs.prometheus
def test_each_alert_fires_when_it_should_and_only_then():
    cases = ROOT / "tests/live/loop/alerts_test.yml"
    for command in (("check", "config", FOLDER / "prometheus.yml"), ("test", "rules", cases)):
        done = subprocess.run(["promtool", *command], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    for name in re.findall(r"alert: (\w+)", (FOLDER / "alerts.yml").read_text()):
        assert f'alertname="{name}"' in cases.read_text()


@pytest.mark.slow
@needs.prometheus
def test_prometheus_answers_every_query_of_the_dashboard_from_a_real_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 20)
    task, port, theirs = (
        guessing(30_000, sandbox=live.Sandbox(rules={"low": lambda guess: guess > -1})),
        free_port(),
        free_port(),
    )
    board, rules = (
        json.loads((FOLDER / "dashboard.json").read_text()),
        (FOLDER / "alerts.yml").read_text(),
    )
    queries = {
        target["expr"].replace("$__rate_interval", "3s").replace("$instance", f"127.0.0.1:{port}")
        for panel in board["panels"]
        for target in panel["targets"]
    }
    queries |= {*re.findall(r"simduct_\w+", rules + json.dumps(board["templating"]))}
    settings = (FOLDER / "prometheus.yml").read_text().replace("9464", str(port))
    (tmp_path / "prometheus.yml").write_text(settings.replace("15s", "500ms"))
    (tmp_path / "alerts.yml").write_text(rules)
    run, deadline, health = trained(guessing(), tmp_path / "run"), time.monotonic() + 120, []

    def is_answered(text):
        found = json.loads(get(theirs, "api/v1/query", query=text))["data"]["result"]
        return found and np.isfinite([float(each["value"][1]) for each in found]).all()

    def watch(*_):
        time.sleep(0.1)
        try:
            queries.difference_update([*filter(is_answered, queries)])
            (group,) = json.loads(get(theirs, "api/v1/rules"))["data"]["groups"]
            health[:] = {rule["health"] for rule in group["rules"]}
        except (OSError, ValueError):  # It is still starting.
            pass
        return (not queries and health == ["ok"]) or time.monotonic() > deadline

    command = "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    with subprocess.Popen(
        [*command, f"--web.listen-address=127.0.0.1:{theirs}"], cwd=tmp_path
    ) as server:
        try:
            options = {"policy": run, "learn": live.Learning(tmp_path / "learned"), "seed": 1}
            live.run(task, None, tmp_path / "ledger", metrics_port=port, watch=watch, **options)
        finally:
            server.kill()
    assert (queries, health) == (set(), ["ok"])
