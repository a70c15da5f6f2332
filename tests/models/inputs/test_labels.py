"""True labels, from the user's file to classes, tags and numbers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchbook._core.errors import BadInput
from benchbook._models.inputs import labels
from benchbook._models.inputs.processor import Samples
from benchbook._models.inputs.samples import read_samples

SENTIMENT = {0: "NEGATIVE", 1: "POSITIVE"}
STARS = {index: str(index + 1) for index in range(5)}
BIRDS = {0: "tench, Tinca tinca", 1: "crane, bird", 2: "crane, machine", 3: "house finch"}


def labelled(*cells):
    places = [f"row {number}" for number in range(1, len(cells) + 1)]
    return Samples("text", [("a text",)] * len(cells), places, labels=list(cells))


@pytest.mark.parametrize(
    ("cells", "names", "expected"),
    [
        (["1", 0, 1.0, "0.0", [1]], SENTIMENT, [1, 0, 1, 0, 1]),
        (["positive", " NEGATIVE"], SENTIMENT, [1, 0]),
        ([True, "FALSE"], SENTIMENT, [1, 0]),
        (["1", "4"], STARS, [0, 3]),
        (["0", "4"], STARS, [0, 4]),
        (["tench", "House_Finch", "crane, machine"], BIRDS, [0, 3, 2]),
        (["a", "A"], {0: "A", 1: "a"}, [1, 0]),
    ],
)
def test_a_class_is_a_name_or_an_index(cells, names, expected):
    assert labels.as_classes(labelled(*cells), names, len(names)).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "names", "said"),
    [
        (["positive", "neutral"], SENTIMENT, "row 2: the model does not know the label 'neutral'"),
        (["0", "1", "2"], SENTIMENT, "row 3: .* indices 0 to 1 .* 'NEGATIVE', 'POSITIVE'"),
        (["1", "-1"], SENTIMENT, "row 2"),
        (["1", "0.5"], SENTIMENT, "row 2"),
        (["1", "0", "positive"], SENTIMENT, "row 3: .* in every row"),
        (["1", ""], SENTIMENT, "row 2 has no label"),
        (["tench", "crane"], BIRDS, "row 2"),
    ],
)
def test_a_class_that_the_model_does_not_know_is_refused_with_its_row(cells, names, said):
    with pytest.raises(BadInput, match=said):
        labels.as_classes(labelled(*cells), names, len(names))


TAGS = dict(enumerate(["joy", "sadness", "self harm", "fear"]))
WAYS_TO_WRITE_TAGS = [
    lambda on: [TAGS[index] for index in on],
    lambda on: str([TAGS[index] for index in on]),
    lambda on: "; ".join(TAGS[index] for index in on),
    lambda on: "|".join(map(str, on)),
    lambda on: str(np.array(on, int)),
    lambda on: [index in on for index in TAGS],
    lambda on: json.dumps([float(index in on) for index in TAGS]),
]


@given(
    st.lists(st.sets(st.sampled_from(list(TAGS))).map(sorted), min_size=1),
    st.sampled_from(WAYS_TO_WRITE_TAGS),
)
def test_tags_read_alike_however_they_are_written(sets, write):
    is_on = labels.as_tags(labelled(*map(write, sets)), TAGS, len(TAGS))
    assert [np.flatnonzero(row).tolist() for row in is_on] == sets


def test_for_a_single_tag_a_zero_means_off():
    assert labels.as_tags(labelled("0", "1"), {}, 1).tolist() == [[False], [True]]


def test_a_number_may_have_a_decimal_comma_and_must_be_finite():
    assert labels.as_numbers(labelled("3,8", "1,250", 2.0, "-1")).tolist() == [3.8, 1.25, 2, -1]
    assert labels.as_numbers(labelled(3.8, "1.250", True)).tolist() == [3.8, 1.25, 1]
    with pytest.raises(BadInput, match="row 2: the label 'nan' is not a number"):
        labels.as_numbers(labelled("1", "nan"))


def test_the_column_of_labels_is_never_taken_for_the_texts(tmp_path):
    path = tmp_path / "reviews.csv"
    path.write_text("Review,My Verdict\nA fine film,very good\n,very bad\nA dull one,very bad\n")
    samples = read_samples(path, None, labels="My Verdict")
    assert samples.items == [("A fine film",), ("A dull one",)]
    assert samples.labels == ["very good", "very bad"]
    with pytest.raises(BadInput, match="cannot hold both"):
        read_samples(path, "review", labels="review")
    with pytest.raises(BadInput, match="no column 'truth'; choose from review, my_verdict"):
        read_samples(path, None, labels="truth")


@pytest.fixture
def photos(tmp_path):
    for name in ("cat/1.png", "dog/1.png"):
        (tmp_path / name).parent.mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name)
    return tmp_path


def test_an_images_label_is_in_the_metadata_or_else_is_its_folder(photos):
    assert read_samples(photos, None, labels="label").labels == ["cat", "dog"]
    with pytest.raises(BadInput, match=r"needs a metadata\.csv"):
        read_samples(photos / "cat", None, labels="label")
    rows = "file_name;kind\ndog\\1.png;7\ngone.png;9\n./cat/1.png;8\n"
    (photos / "metadata.csv").write_text(rows, encoding="utf-8-sig")
    assert read_samples(photos, None, labels="kind").labels == ["8", "7"]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("file_name,label\ncat/1.png,0\n", "1.png has no row in metadata.csv"),
        ("file_name,kind\ncat/1.png,0\n", "no column 'label'"),
        ("file_name,label\ncat/1.png,0\ncat/1.png,1\n", "row 3: .* another label"),
    ],
)
def test_metadata_that_leaves_an_image_in_doubt_is_refused(rows, said, photos):
    (photos / "metadata.csv").write_text(rows)
    with pytest.raises(BadInput, match=said):
        read_samples(photos, None, labels="label")
