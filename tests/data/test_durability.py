import os
import shutil
import stat

import pytest
from disks import files_limited_to
from stock import NAME, PLAIN, load, random_episode

import simduct as sd
from simduct.data import durability
from simduct.data.writing import DatasetWriter


def add(writer, seeds):
    for seed in seeds:
        writer.write(**random_episode(PLAIN, 3, seed), seed=seed)


def seeds():
    return [details["seed"] for _, details in load()]


@pytest.fixture
def hurried(monkeypatch):
    """After its first commit, a writer never finds the time to sync."""
    monkeypatch.setattr(durability, "_DELAY_FACTOR", 1e12)
    monkeypatch.setattr(durability, "_LONGEST_DELAY", 1e12)


@pytest.fixture
def unsynced(monkeypatch, datasets):
    """Gives a function that lists the files and folders that changed after their last sync."""
    synced, fsync = {}, os.fsync

    def state(where):
        status = os.stat(where)  # noqa: PTH116
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(where) as entries:
                return status.st_ino, {(e.name, e.inode()) for e in entries if e.name[0] != "."}
        return status.st_ino, status.st_size

    def noting(descriptor):
        inode, content = state(descriptor)
        synced[inode] = content
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    return lambda: [
        path
        for path in (datasets, *datasets.rglob("[!.]*"))
        if synced.get(state(path)[0]) != state(path)[1]
    ]


def test_an_unhurried_writer_syncs_every_file_and_folder_of_each_episode(monkeypatch, unsynced):
    monkeypatch.setattr(durability, "_DELAY_FACTOR", 0)
    with DatasetWriter(NAME, *PLAIN) as writer:
        for seed in range(2):
            add(writer, [seed])
            assert unsynced() == []


@pytest.mark.usefixtures("hurried")
def test_a_hurried_writer_has_synced_everything_once_it_is_closed(unsynced, datasets):
    with DatasetWriter(NAME, *PLAIN) as writer:
        add(writer, range(3))
        assert unsynced()
    assert unsynced() == []
    assert not [*(datasets / NAME).glob("data/.*")]


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize(
    ("lost", "kept"),
    [(None, 4), ("2/part-0.arrow", 2), ("3/metadata.json", 3), ("metadata.json", 1)],
)
def test_appending_after_a_power_cut_keeps_the_episodes_that_are_whole(lost, kept, datasets):
    with DatasetWriter(NAME, *PLAIN) as writer:
        add(writer, range(4))
        shutil.copytree(writer.folder, cut := datasets / "cut")
    shutil.rmtree(writer.folder)
    cut.rename(writer.folder)
    if lost:  # The disk has the file's length, but not its content.
        (file := writer.folder / lost).write_bytes(bytes(file.stat().st_size))
    with DatasetWriter(NAME, *PLAIN, append=True) as writer:
        add(writer, [9])
    assert seeds() == [*range(kept), 9]


@pytest.mark.usefixtures("hurried")
def test_many_episodes_are_synced_by_one_call(monkeypatch):
    monkeypatch.setattr(durability, "_MANY", 2)
    with DatasetWriter(NAME, *PLAIN) as writer:
        add(writer, range(4))
        monkeypatch.setattr(durability, "sync", (singly := []).append)
    assert singly == [writer.folder / "metadata.json"]
    assert seeds() == [0, 1, 2, 3]


def test_a_full_disk_loses_no_earlier_episode():
    with DatasetWriter(NAME, *PLAIN) as writer:
        add(writer, range(2))
        with files_limited_to(100), pytest.raises(sd.FaultError, match="cannot be written"):
            add(writer, [2])
    assert seeds() == [0, 1]
