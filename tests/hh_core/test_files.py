import pytest

from hh_core.io.atomic import open_atomic, replace_files


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_no_file_of_a_set_is_replaced_unless_all_can_be_written(tmp_path):
    first, second = tmp_path / "first", tmp_path / "absent" / "second"
    first.write_text("old")
    with pytest.raises(FileNotFoundError) as raised:
        replace_files({first: b"new", second: b"new"})
    assert raised.value.filename == str(second)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    replace_files({link: b"new"})
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)
