import stat

import pytest

from keelwright.files import open_atomically, write_atomically


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_is_private_unless_a_mode_is_given(tmp_path):
    write_atomically(tmp_path / "key", b"secret")
    write_atomically(tmp_path / "page", b"public", 0o644)
    assert (mode_of(tmp_path / "key"), mode_of(tmp_path / "page")) == (0o600, 0o644)


def test_the_old_content_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / ("n" * 255)
    path.write_bytes(b"old")
    with open_atomically(path) as out:
        out.write(b"new")
        out.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(TypeError):
        write_atomically(path, "not bytes")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
