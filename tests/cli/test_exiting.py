import pytest
from plants import python

# Only the garbage collector can free the list, and so flush the file.
LEAVES_A_FILE_OPEN = """
import gc, sys
from simduct.cli.exiting import skip_last_collection

if len(sys.argv) > 1:
    cycle = [open(sys.argv[1], "w")]
    cycle[0].write("kept")
    cycle.append(cycle)
skip_last_collection()
print(gc.get_freeze_count() > 1000)
"""


@pytest.mark.slow
def test_the_last_collection_is_skipped_only_if_no_file_is_open(tmp_path):
    assert python("-c", LEAVES_A_FILE_OPEN).stdout == "True\n"
    assert python("-c", LEAVES_A_FILE_OPEN, tmp_path / "log").stdout == "False\n"
