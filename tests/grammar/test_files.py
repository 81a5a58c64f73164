import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsl.grammar.errors import Error
from dsl.grammar.files import decode, read_text

TEXT = "model {  # M\u00fcller \u2013 \u00b5 \u00b1 2\u00b0\n  y ~ dnorm(0, 1)\n}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, line_end):
    path = tmp_path / "model.bug"
    path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(path) == TEXT


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\v\f\x85\u2028\u2029")))
def test_valid_utf8_is_never_taken_for_another_encoding(text):
    assert decode(f"#{text}".encode(), "file") == f"#{text}"


def test_comments_in_another_code_page_leave_the_code_intact():
    text = decode("# \u4e8b\u524d\u5206\u5e03\u3001\ny ~ dnorm(0, 1)\n".encode("shift_jis"), "file")
    assert text.split("\n")[1:] == ["y ~ dnorm(0, 1)", ""]


def test_faults_name_the_file(tmp_path, monkeypatch):
    with pytest.raises(Error, match=r"no file .*absent\.bug"):
        read_text(tmp_path / "absent.bug")
    with pytest.raises(Error, match="Cannot read"):
        read_text(tmp_path)
    path = tmp_path / "picture"
    path.write_bytes(b"\x89PNG\0\0\0\x0d" * 3)
    with pytest.raises(Error, match="picture is not text"):
        read_text(path)
    monkeypatch.setenv("DSL_MAX_FILE_BYTES", "10")
    with pytest.raises(Error, match="DSL_MAX_FILE_BYTES"):
        read_text(path)
