"""Replacing a file changes its content, and nothing else about it."""

import os

import pytest

from dsl.writing import replacing, write_bytes


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_text("old")
    return tmp_path / "old"


def test_a_private_file_is_never_open_to_others(old):
    old.chmod(0o600)
    with replacing(old) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    assert old.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_stay(old, link):
    link(old, old.with_name("link"))
    assert write_bytes(b"new", old.with_name("link")).samefile(old) and old.read_text() == "new"


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert write_bytes(b"new", tmp_path / "pipe").is_fifo() and os.read(reader, 9) == b"new"
    os.close(reader)


def test_an_interrupted_write_leaves_the_old_file_alone(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert old.read_text() == "old" and list(old.parent.iterdir()) == [old]
