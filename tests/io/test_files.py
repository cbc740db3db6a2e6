from pathlib import Path

from simduct.io.files import write_atomically


def test_a_file_that_a_reader_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    """As on Windows."""
    refusals, replace = [PermissionError()] * 2, Path.replace

    def busy(draft, file):
        if refusals:
            raise refusals.pop()
        return replace(draft, file)

    monkeypatch.setattr(Path, "replace", busy)
    write_atomically(tmp_path / "file", b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new"]
