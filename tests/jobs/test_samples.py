"""Texts and images, as people save them."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchbook._jobs.samples import read_samples

TEXTS = ["Slow, but lovely.", 'A "comedy"; no laughs', "Un café très réussi", "Fine"]


def table(*rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


ROWS = [(n, text, "very good") for n, text in enumerate(TEXTS)]
FILES = [
    ("a.txt", "\n".join(TEXTS)),
    ("a.txt", "\ufeff" + "\r\n\r\n".join(TEXTS) + "\r\n \r\n"),
    ("a.txt", "\r".join(TEXTS).encode("utf-16")),
    ("a.txt", "\n".join(f"{text}\t1" for text in TEXTS)),
    ("a.csv", table(("id", "Review", "label"), *ROWS)),
    (
        "a.csv",
        table(("id", "text", "mood"), (), *ROWS, ("", "", ""), delimiter=";").encode("cp1252"),
    ),
    ("a.csv", "\ufeffsep=;\n" + table(("", "sentence", "label"), *ROWS, delimiter=";")),
    ("a.csv", table(["Reviews of May"], (), ("id", "body", "label"), *ROWS)),
    ("a.csv", table(*[(text, 1) for text in TEXTS])),
    ("a.csv", table(["review"], *zip(TEXTS))),
    ("a.csv", "\n".join(["text", *TEXTS])),
    ("a.csv", "\n".join(TEXTS)),
    ("a.tsv", table(("idx", "sentence", "label"), *ROWS, delimiter="\t")),
    ("a.jsonl", "\n\n".join(json.dumps({"id": "a b", "text": text}) for text in TEXTS)),
    ("a.jsonl", "\ufeff" + "\r\n".join(map(json.dumps, TEXTS))),
    ("a.json", json.dumps([{"review": text, "stars": 4} for text in TEXTS], indent=1)),
    ("a.jsonl", json.dumps(TEXTS, indent=1)),
]


@pytest.fixture
def read(tmp_path):
    def of(name, content, column=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(tmp_path / name, column).items

    return of


@pytest.mark.parametrize(("name", "content"), FILES, ids=range(len(FILES)))
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, name, content):
    assert read(name, content) == list(zip(TEXTS))


def test_pairs_between_a_title_and_a_footer_stay_pairs(read):
    lines = ["Exported in May", "query,passage", "who won,The home side.", "The end"]
    assert read("a.csv", "\n".join(lines)) == [("who won", "The home side.")]


def test_a_workbook_reads_too(tmp_path):
    book = openpyxl.Workbook()
    for row in [("id", "text", "label"), *ROWS]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read_samples(tmp_path / "a.xlsx", None).items == list(zip(TEXTS))


@given(
    st.lists(st.text('ab ,;|"\t\né', min_size=1).map(lambda t: f"x{t}y"), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_table(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(table(("id", "text"), *enumerate(texts), delimiter=separator).encode())
    assert read_samples(path, None).items == list(zip(texts))


def test_a_quote_that_is_part_of_a_text_swallows_no_rows(read):
    assert read("a.tsv", 'sentence\tlabel\n"so it goes\t1\nand on\t0\n') == [
        ('"so it goes',),
        ("and on",),
    ]


@pytest.mark.parametrize("names", [("passage", "query"), ("sentence2", "sentence1")])
def test_a_pair_is_found_by_its_names_and_keeps_its_order(read, names):
    assert read("a.csv", table(names, ("It is far.", "How far?"))) == [("How far?", "It is far.")]


def test_an_ambiguous_column_names_the_choices_and_the_option_settles_it(read):
    content = table(("id", "title", "body"), (1, "A title", "Its body"))
    with pytest.raises(ValueError, match="columns title, body; choose with --column"):
        read("a.csv", content)
    assert read("a.csv", content, ["Body", "title"]) == [("Its body", "A title")]
    with pytest.raises(ValueError, match="no column 'bdy'; choose from id, title, body"):
        read("a.csv", content, "bdy")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.txt", "\n \n", "holds no samples"),
        ("a.csv", "id,text\n", "holds no samples"),
        ("a.txt", "word\n" * 10_001, "limit of 10,000"),
        ("a.csv", "id,text\n1,one, two\n", "row 2: 3 cells under 2 columns"),
        ("a.csv", 'id,text\n1,"never closed\n2,b\n', "line 3"),
        ("a.csv", "x,y\n1,2\n", "no column of text"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"text": ["a"]}\n', "line 1: text is not text"),
        ("a.parquet", b"PAR1\0\0", "is not text"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_gets_its_cause(read, name, content, said):
    with pytest.raises(ValueError, match=said):
        read(name, content)


def test_images_are_found_in_folders_and_an_unreadable_one_is_named(tmp_path):
    (tmp_path / "cats").mkdir()
    for name in ("cats/b.JPG", "a.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    for name in ("._a.png", "Thumbs.db", "labels.txt"):
        (tmp_path / name).write_text("other")
    assert read_samples(tmp_path, None).places == ["a.png", "cats/b.JPG"]
    (tmp_path / "cats/bad.jpg").write_text("<html>")
    with pytest.raises(ValueError, match=r"bad.jpg cannot be read as an image"):
        read_samples(tmp_path, None)


def test_a_time_is_the_mean_of_the_samples_mix_of_sizes(write_model, rows, tmp_path):
    graph = "(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }"
    model = write_model(graph, "model/net.onnx", w=np.ones((512, 512)))
    for number, count in enumerate([1, 1, 1, 2000]):
        np.save(tmp_path / f"{number}.npy", np.ones((count, 512), "f"))
    (row,) = rows(model, "--inputs", tmp_path)
    assert row["median_s"] > 5 * row["p50_s"]
