"""`tokenize: words`, against a reading of its definition in plain Python."""

import itertools
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.columns.words import words_of
from shardline.errors import UsageError
from shardline.reader import open_release

TEXT = {"type": "string", "tokenize": "words", "transform": "vocabulary"}
TRICKY = "aZ9 _'-\t\n\0İıΣςß\u0301\u200d\xad\xa0½٣ǅẞ\u212aᲐ"
TEXTS = (
    st.none()
    | st.text(TRICKY)
    | st.text(st.characters(min_codepoint=0xB0, max_codepoint=0xDFF, exclude_categories=["Cn"]))
)


def by_definition(text, most=None):
    """For the scripts with spaces. Each letter is lowered alone, and İ becomes i."""
    visible = (letter for letter in text or "" if letter not in "\u200d\xad\u034f\u061c")
    runs = itertools.groupby(visible, lambda letter: unicodedata.category(letter)[0] in "LMN")
    return ["".join(letter.lower()[0] for letter in run) for is_word, run in runs if is_word][:most]


def by_graph(texts, most=None):
    import tensorflow as tf

    from shardline.publish.fit import builtins

    found = builtins.words_of(tf.constant([text or "" for text in texts]), slice(most)).to_list()
    return [[word.decode() for word in row] for row in found]


@pytest.mark.heavy
@given(st.lists(TEXTS, min_size=1, max_size=5), st.none() | st.integers(1, 3))
def test_profiles_and_the_graph_find_the_words_of_the_definition(texts, most):
    expected = [by_definition(text, most) for text in texts]
    assert [words or [] for words in words_of(pa.array(texts, pa.string()), slice(most)).to_pylist()] == expected
    assert by_graph(texts, most) == expected


@pytest.mark.heavy
def test_they_agree_on_every_code_point():
    points = [*range(0xD800), *range(0xE000, 0x110000)]
    texts = ["".join(f"A{chr(point)}" for point in points[start : start + 512]) for start in range(0, len(points), 512)]
    assert by_graph(texts) == words_of(pa.array(texts), slice(None)).to_pylist()


FAMILY, SCOTLAND = "👨\u200d👩\u200d👧", "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
SPLIT = {
    "我爱Tokyo2020，的ラーメン": ["我", "爱", "tokyo2020", "的", "ラ", "ー", "メ", "ン"],
    "กินข้าว": ["กิ", "น", "ข้", "า", "ว"],
    "안녕 세상": ["안녕", "세상"],
    "good❤\ufe0fday❤😀😀": ["good", "❤", "day", "❤", "😀", "😀"],
    f"👍🏽{FAMILY}🇩🇪🇫🇷{SCOTLAND}1\ufe0f\u20e3": ["👍🏽", FAMILY, "🇩🇪", "🇫🇷", SCOTLAND, "1\u20e3"],
    "co\xadoperate ශ්\u200dරී می\u200cروم a\u200bb": ["cooperate", "ශ්රී", "میروم", "a", "b"],
    "\u200d😀\u200d\u200dx\u200d😀\u200d \ufe0f": ["😀", "x", "😀"],
}


@pytest.mark.heavy
def test_each_emoji_and_spaceless_character_is_a_token_and_joiners_split_no_word():
    assert words_of(pa.array(SPLIT), slice(None)).to_pylist() == by_graph(list(SPLIT)) == list(SPLIT.values())


@pytest.mark.heavy
def test_a_list_of_texts_gives_the_words_of_all(project):
    lists = {"type": "list[string]", "from": "text"}
    columns = {"id": "int", "text": TEXT | lists, "pair": TEXT | lists | {"shape": [2]}}
    project.declare(columns).drop("a.csv", "id,text", '1,"[""Red shoe"",""我😀""]"', "2,", '3,"[null,""a b""]"')
    project.run()
    assert tokens(project) == tokens(project, "pair") == [["red", "shoe", "我", "😀"], [], ["a", "b"]]


def tokens(project, name="text"):
    vocabulary = open_release(project.dataset).vocabulary(name)
    return [[vocabulary[number] for number in row[name]] for row in project.records(by="id")]


@pytest.mark.heavy
def test_words_keep_their_ids_and_are_served_from_raw_text(project):
    columns = {
        "id": "int",
        "text": TEXT | {"max_length": 3, "vocabulary": "words"},
        "title": TEXT | {"fill": "No title", "vocabulary": "words"},
        "kept": {"type": "string", "tokenize": "words", "expr": "text || '-x'"},
    }
    project.declare(columns).drop("a.csv", "id,text,title", '1,"Café, CAFÉ! J\u030c beyond",ǰ', "2,,", "3,?!,Café")
    project.run()
    assert project.manifest()["features"]["text"] == {
        "dtype": "int64",
        "shape": [None],
        "role": "feature",
        "vocabulary_size": 7,
    }
    assert tokens(project) == [["café", "café", "j\u030c"], [], []]
    assert tokens(project, "title") == [["ǰ"], ["no", "title"], ["café"]]
    assert [row["kept"][-2:] for row in project.records(by="id")] == [[b"beyond", b"x"], [], [b"x"]]
    before = open_release(project.dataset).vocabulary("text")

    project.drop("b.csv", "id,text,title", "4,Thé au lait,Thé")
    assert project.declare(columns | {"text": columns["text"] | {"max_length": 4}}).run()["refit"]
    release = open_release(project.dataset)
    assert release.vocabulary("text") == [*before, "thé", "lait", "beyond", "au"]
    served = release.transform({"text": ["THE\u0301 beyond nowhere", None]}, columns="text")["text"].to_list()
    assert served == [[7, 9, 1], []]
    assert project.verify(deep=True)["ok"]
    assert project.cli("report", "data", "--output", "report.html").returncode == 0
    assert ">lait<" in (project.folder / "report.html").read_text()


@pytest.mark.heavy
def test_a_text_that_was_staged_before_can_be_tokenized(project):
    project.declare({"id": "int", "text": "string"}).drop("a.csv", "id,text", "1,b a b", "2,c")
    project.ingest()
    report = project.declare({"id": "int", "text": TEXT | {"min_count": 2}}).run()
    assert (report["ingest"]["staged"], tokens(project)) == ([], [["b", None, "b"], [None]])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"type": "bytes", "transform": "hash", "buckets": 2}, "is for `string` and"),
        ({"tokenize": "letters"}, "tokenize"),
        ({"tokenize": None, "max_length": 3}, "is for list types and `tokenize`"),
    ],
)
def test_a_bad_spec_is_named(project, keys, words):
    with pytest.raises(UsageError, match=words):
        project.declare({"text": TEXT | keys}).ingest()
