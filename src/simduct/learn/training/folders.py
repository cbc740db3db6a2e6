"""Prepares a run's folder, which may hold an earlier run or the user's own files."""

from pathlib import Path

from simduct.core.errors import InputError
from simduct.io.ownership import is_vacant, remove_own, require_replaceable
from simduct.learn.requirements import points
from simduct.policy import runs


def require_own_files(folder: Path) -> None:
    """Raise if a user's file lies where the run would write one of its own."""
    for name, kind in runs.FILES.items():
        require_replaceable(folder / name, kind, "choose another --out")
    for path in (folder / runs.CURVES, folder / runs.INCIDENTS):
        if path.is_file():
            raise InputError(f"{path} is a file, where a run has a folder. Choose another --out.")


def _holds_run(folder: Path) -> bool:
    return not all(is_vacant(folder / name) for name in runs.FILES)


def require_free(folder: Path, overwrite: bool) -> None:
    """Raise if `folder` holds a run, unless that may be overwritten."""
    if not overwrite and _holds_run(folder):
        raise InputError(
            f"{folder} already holds a run. Choose another --out, or add --resume or --overwrite."
        )


def clear_run(folder: Path, began: float) -> None:
    """Delete the run that is in `folder`, if there is one, and none of the user's files.

    The checkpoint goes first, so that it can never be taken for the new run's.
    """
    if not _holds_run(folder):
        return
    for name, kind in {**runs.FILES, runs.REPORT: "report", points.FILE: "failures"}.items():
        remove_own(folder / name, kind)
    for part, kind in ((folder / runs.CURVES, "curves"), (folder / runs.INCIDENTS, "incident")):
        if part.is_dir() and not part.is_symlink():  # A linked folder may serve other runs too.
            for file in part.iterdir():
                if file.lstat().st_mtime < began:  # The new run's first resets may have left some.
                    remove_own(file, kind)
