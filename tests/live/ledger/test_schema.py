"""What other programs may rely on: the ledger's columns, and the public classes' attributes."""

import dataclasses

import pytest
from shop import query, shop, shop_data, traffic

from simduct import live

COLUMNS = {
    "decisions": "id time key business_id observation action proposed refusal penalty propensity "
    "policy significant",
    "outcomes": "id time key business_id kind reward",
    "credits": "position outcome decision reward",
    "settled": "position decision reward",
    "aside": "stream reader place cause reason content",
    "orders": "decision idempotency_key previous status error",
    "policies": "version weights record",
    "journal": "position time decision event policy reason",
    "shadows": "trial time decision action incumbent_action reward incumbent_reward costs",
    "lessons": "decision key drawn signals",
    "rewards": "decision reward",
}


def test_a_ledger_keeps_its_columns(tmp_path):
    live.run(shop(), shop_data(tmp_path, *traffic(0)), ledger := tmp_path / "ledger")
    for table, columns in COLUMNS.items():
        found = query(ledger, "SELECT name FROM pragma_table_info(?)", table)
        assert [name for (name,) in found] == columns.split()
    positions = query(ledger, "SELECT position FROM settled ORDER BY decision")
    assert positions[:3] == [(1,), (2,), (3,)]


@pytest.mark.parametrize("name", [name for name in live.__all__ if name[0].isupper()])
def test_a_public_class_shows_only_its_arguments(name):
    kind = getattr(live, name)
    shown = {each for each in dir(kind) if not each.startswith("_")}
    assert shown <= {field.name for field in dataclasses.fields(kind)}
