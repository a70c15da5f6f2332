"""Texts and images, as people save them."""

import csv
import io
import json

import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from benchbook._core.errors import BadInput
from benchbook._models.inputs.samples import read_samples

TEXTS = ["Slow, but lovely.", 'A "comedy"; no laughs', "Un café très réussi", "Fine"]


def table(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


ROWS = [(n, text, "very good") for n, text in enumerate(TEXTS)]
FILES = [
    ("a.txt", "\n".join(TEXTS)),
    ("a.txt", "\ufeff" + "\r\n\r\n".join(TEXTS) + "\r\n \r\n"),
    ("a.txt", "\r".join(TEXTS)),
    ("a.txt", "\n".join(f"{text}\t1" for text in TEXTS)),
    ("a.csv", table(("id", "Review", "label"), *ROWS)),
    (
        "a.csv",
        table(("id", "text", "mood"), (), *ROWS, ("", "", ""), delimiter=";"),
    ),
    ("a.csv", "\ufeffsep=;\n" + table(("", "sentence", "label"), *ROWS, delimiter=";")),
    ("a.csv", table(["Reviews of May"], (), ("id", "body", "label"), *ROWS)),
    ("a.csv", table(*[(text, 1) for text in TEXTS])),
    ("a.csv", table(["review"], *zip(TEXTS))),
    ("a.csv", "\n".join(["text", *TEXTS])),
    ("a.csv", "\n".join(TEXTS)),
    ("a.csv", "sep=,\n" + table(("text", "label"), *zip(TEXTS, "0101", strict=True))),
    ("a.csv", "sep=,\n" + table(["text"], *zip(TEXTS))),
    ("a.csv", table(["# Exported in May"], ["# By the survey tool"], ["text"], *zip(TEXTS))),
    ("a.csv", table(*zip(TEXTS, ["#N/A", 1, 2, 3], strict=True))),
    ("a.csv", table(("id", "text", "label"), *ROWS[:2], ("id", "text", "label"), *ROWS[2:])),
    ("a.csv", table(["Reviews of May"], (), ["text"], *zip(TEXTS))),
    ("a.csv", table(("Feedback", "Stars"), *[(text, 4) for text in TEXTS])),
    ("a.tsv", table(("idx", "sentence", "label"), *ROWS, delimiter="\t")),
    ("a.jsonl", "\n\n".join(json.dumps({"id": "a b", "text": text}) for text in TEXTS)),
    ("a.jsonl", "\ufeff" + "\r\n".join(map(json.dumps, TEXTS))),
    ("a.json", json.dumps([{"review": text, "stars": 4} for text in TEXTS], indent=1)),
    ("a.jsonl", json.dumps(TEXTS, indent=1)),
]


@pytest.fixture
def read(tmp_path):
    def read_file(name, content, column=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(tmp_path / name, column, **options).items

    return read_file


@pytest.mark.parametrize(("name", "content"), FILES, ids=range(len(FILES)))
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, name, content):
    assert read(name, content) == list(zip(TEXTS))


@pytest.mark.parametrize("header", ["review\n", ""])
def test_a_comma_in_every_sentence_cuts_no_text(read, header):
    texts = ["I loved this film, truly.", "It was too long, sadly.", "The cast is great, though."]
    assert read("a.csv", header + "\n".join(texts)) == list(zip(texts))


def test_a_header_is_found_by_its_names_or_by_the_numbers_below_it(read):
    assert read("a.csv", "text,label\ntext,good\nmore,bad\n") == [("text",), ("more",)]
    assert read("a.csv", "What did you think of it?,Stars\nIt was fine.,3\n") == [("It was fine.",)]


def test_pairs_between_a_title_and_a_footer_stay_pairs(read):
    lines = ["Exported in May", "query,passage", "who won,The home side.", "The end"]
    assert read("a.csv", "\n".join(lines)) == [("who won", "The home side.")]


def test_a_workbook_is_read_from_its_only_table_or_the_sheet_that_is_named(tmp_path):
    book = openpyxl.Workbook()
    path = tmp_path / "a.xlsx"
    data = book.create_sheet("Reviews")
    for row in [("id", "text", "label"), *ROWS]:
        data.append(row)
    book.save(path)
    assert read_samples(path, None).items == list(zip(TEXTS))
    book.active.append(["Exported from the survey tool"])
    book.save(path)
    with pytest.raises(BadInput, match="sheets 'Sheet', 'Reviews'; choose one with --sheet"):
        read_samples(path, None)
    assert read_samples(path, None, sheet="Reviews").items == list(zip(TEXTS))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "gb18030"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding):
    content = "\n".join(TEXTS).encode(encoding)
    with pytest.raises(BadInput, match=r"a.txt, line [13] is not .*--encoding"):
        read("a.txt", content)
    assert read("a.txt", content, encoding=encoding) == list(zip(TEXTS))
    with pytest.raises(BadInput, match="no text encoding 'klingon'"):
        read("a.txt", content, encoding="klingon")


@pytest.mark.parametrize("first", ["Review Text", "shoes", "很好看的电影"])
def test_a_first_row_that_may_be_either_is_settled_by_the_column(read, first):
    content = f"{first}\nred dress\nlaptop\n"
    with pytest.raises(BadInput, match=r"is a header or a sample.*--column 1"):
        read("a.csv", content)
    assert read("a.csv", content, first) == [("red dress",), ("laptop",)]
    assert read("a.csv", content, "1") == [(first,), ("red dress",), ("laptop",)]


@given(
    st.lists(st.text('ab ,;|"\t\né', min_size=1).map(lambda t: f"x{t}y"), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_table(tmp_path_factory, texts, separator):
    content = table(("id", "text"), *enumerate(texts), delimiter=separator)
    # Where quotes join lines that are whole rows too, the file has two readings.
    lines = content.split("\n")[:-1]
    assume(len(lines) == len(texts) + 1 or any(t.count(separator) != 1 for t in lines if t.strip()))
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content.encode())
    assert read_samples(path, None).items == list(zip(texts))


@pytest.mark.parametrize("last", ["and on", 'and on"'])
def test_a_quote_that_is_part_of_a_text_swallows_no_rows(read, last):
    content = f'sentence\tlabel\n"so it goes\t1\nfor a while\t1\n{last}\t0\n'
    assert read("a.tsv", content) == [('"so it goes',), ("for a while",), (last,)]
    with pytest.raises(BadInput, match=r"a.csv, (row 2: a quote joins|line 4)"):
        read("a.csv", content.replace("\t", ","))


@pytest.mark.parametrize("names", [("passage", "query"), ("sentence2", "sentence1")])
def test_a_pair_is_found_by_its_names_and_keeps_its_order(read, names):
    assert read("a.csv", table(names, ("It is far.", "How far?"))) == [("How far?", "It is far.")]


def test_an_ambiguous_column_names_the_choices_and_the_option_settles_it(read):
    content = table(("id", "title", "body"), (1, "A title", "Its body"))
    with pytest.raises(BadInput, match="columns title, body; choose with --column"):
        read("a.csv", content)
    assert read("a.csv", content, ["Body", "title"]) == [("Its body", "A title")]
    with pytest.raises(BadInput, match="no column 'bdy'; choose from id, title, body"):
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
        ("a.csv", "text,sentence\n1,2\n", "columns text, sentence; choose with --column text"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", '{"text": ["a"]}\n', "line 1: text is not text"),
        ("a.parquet", b"PAR1\0\0", "is not text"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_gets_its_cause(read, name, content, said):
    with pytest.raises(BadInput, match=said):
        read(name, content)


def test_images_are_found_in_folders_and_an_unreadable_one_is_named(tmp_path):
    (tmp_path / "cats").mkdir()
    for name in ("cats/b.JPG", "a.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    for name in ("._a.png", "Thumbs.db", "labels.txt"):
        (tmp_path / name).write_text("other")
    assert read_samples(tmp_path, None).places == ["a.png", "cats/b.JPG"]
    (tmp_path / "cats/bad.jpg").write_text("<html>")
    with pytest.raises(BadInput, match=r"bad.jpg cannot be read as an image"):
        read_samples(tmp_path, None)
