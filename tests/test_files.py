import pytest

from dpgen.common.files import atomic


def test_a_failed_write_keeps_the_old_file_and_leaves_no_scratch(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path) as scratch:
        scratch.write_text("half of the n")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "old")]
