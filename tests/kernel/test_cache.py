import os
import sys

import pytest

from simduct.kernel.cpu.cache import lacks, load, store

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX permissions.")


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMDUCT_CACHE_DIR", str(tmp_path))
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    return tmp_path / "kernels"


def test_no_other_user_can_write_to_the_kernels(kernels):
    store("a" * 32, 1)
    assert load("a" * 32) == 1
    assert kernels.stat().st_mode & 0o777 == 0o700


def test_another_users_kernels_are_not_loaded(kernels, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: kernels.stat().st_uid + 1)
    assert not lacks("a" * 32, "code")
    store("a" * 32, 1)
    assert caplog.text.count("belongs to another user") == 1
    monkeypatch.setattr(os, "geteuid", lambda: kernels.stat().st_uid)
    store("a" * 32, 2)
    assert load("a" * 32) == 2
    monkeypatch.setattr(os, "geteuid", lambda: kernels.stat().st_uid + 1)
    assert load("a" * 32) is None
