import contextlib
import struct
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsl.grammar.data import load
from dsl.grammar.errors import Error
from dsl.grammar.files import read_text
from dsl.grammar.odc import odc_text


@dataclass
class Store:
    kind: str
    body: list  # bytes, stores, and None for a nil store


class Writer:
    """Lays stores out as BlackBox does."""

    def __init__(self):
        self.out, self.types = bytearray(b"CDOo\0\0\0\0"), []

    def write(self, store):
        """Returns the place of the store's `next` field."""
        if store is None:
            self.out += b"\x80" + bytes(8)
            return len(self.out) - 4
        self.out += b"\x82"
        for marker, kind in ((b"\xf1", store.kind), (b"\xf0", "Stores.Store")):
            if kind in self.types:
                self.out += b"\xf2" + struct.pack("<I", self.types.index(kind))
                break
            self.types.append(kind)
            self.out += marker + kind.encode() + b"Desc\0"
        following = len(self.out) + 4
        self.out += bytes(16)
        link, marks = following + 4, []
        for part in store.body:
            if isinstance(part, bytes):
                self.out += part
            elif part is Ellipsis:  # a pair of these gives the length of what lies between them
                marks.append(len(self.out))
                self.out += bytes(4 * (len(marks) == 1))
            else:
                gap = len(self.out) - link - 4
                struct.pack_into("<I", self.out, link, gap)
                if gap == 0 and self.out[link - 5] == 0x80:
                    self.out[link - 4] = 1
                link = self.write(part)
        if marks:
            struct.pack_into("<I", self.out, marks[0], marks[1] - marks[0] - 4)
        struct.pack_into("<I", self.out, following + 8, len(self.out) - following - 12)
        return following


def text_model(*runs):
    header, characters = [], b""
    for position, run in enumerate(runs):
        header += [b"\0", Store("TextModels.Attributes", [b"Arial\0"])] if position == 0 else [b"\0"]
        if isinstance(run, Store):
            header += [bytes(12), run]
            characters += b"\2"
        elif max(map(ord, run)) < 256:
            header.append(struct.pack("<i", len(run)))
            characters += run.encode("latin-1")
        else:
            header.append(struct.pack("<i", -2 * len(run)))
            characters += b"".join(struct.pack("<h", ord(c) - 0x8000) for c in run)
    return Store("TextModels.StdModel", [bytes(6), ..., *header, b"\xff", ..., characters])


def text_view(*runs):
    return Store("TextViews.StdView", [bytes(3), text_model(*runs), bytes(4)])


def fold(caption, content, is_open):
    shown, hidden = (content, caption) if is_open else (caption, content)
    left, right = (bytes(3) + struct.pack("<HH", side, is_open) + b"\0" for side in (0, 1))
    return [
        Store("StdFolds.Fold", [left, text_model(*hidden)]),
        *shown,
        Store("StdFolds.Fold", [right, None]),
    ]


def document(view):
    writer = Writer()
    writer.write(Store("Documents.StdDocument", [bytes(3), Store("Documents.Model", [bytes(5), view])]))
    return bytes(writer.out)


PICTURE = Store("HostPictures.StdView", [b"\x82\xf1 not a store"])
FOLDED = document(
    text_view(
        "Data ",
        *fold(["click"], ["list(a = 1,\r", *fold(["b"], ["b = 2"], False), ")"], False),
        PICTURE,
        "\r",
    )
)


def test_narrow_and_wide_characters_boxes_and_pictures():
    content = document(text_view("caf\xe9\r", PICTURE, "\u03c3 \u2212", "1\x8f", text_view("boxed"), "\r"))
    assert odc_text(content, "doc") == "caf\xe9\n\u03c3 \u22121 boxed\n"


def test_closed_folds_give_their_content_and_their_caption_as_a_comment():
    assert odc_text(FOLDED, "doc") == "Data # click\nlist(a = 1,\n# b\nb = 2)\n"


def test_an_open_fold_gives_its_content():
    assert odc_text(document(text_view("x", *fold(["click"], ["y"], True), "z")), "doc") == "xyz"


def test_a_document_is_read_as_text_and_as_data(tmp_path):
    path = tmp_path / "data.txt"
    path.write_bytes(FOLDED)
    assert read_text(path) == odc_text(FOLDED, "doc")
    assert load(path).values == {"a": 1, "b": 2}


def test_a_doodle_is_refused_by_name():
    with pytest.raises(Error, match="Doodle"):
        odc_text(document(Store("DoodleViews.View", [bytes(3)])), "doc")


def test_every_truncation_is_reported():
    for length in range(4, len(FOLDED)):
        with pytest.raises(Error, match="doc is cut short or damaged"):
            odc_text(FOLDED[:length], "doc")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(0, len(FOLDED) - 1), st.integers(0, 255), max_size=4))
def test_damage_raises_only_error(changes):
    with contextlib.suppress(Error):
        assert isinstance(
            odc_text(bytes(changes.get(at, byte) for at, byte in enumerate(FOLDED)), "doc"), str
        )
