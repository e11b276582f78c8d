"""docs/reference/python.md has every public name, argument and default."""

import re

import pytest

from shardline.reader import InputMeter, open_release
from tests.helpers.project import REPOSITORY
from tests.helpers.releases import write_release
from tests.released import surface
from tfrecorder.input_schema import IMAGE_CSV_SCHEMA

PAGE = (REPOSITORY / "docs/reference/python.md").read_text()
FACT = re.compile(r"(?P<name>[\w.]+)(?: takes (?P<argument>\w+)(?: with default (?P<default>.*))?)?")
PLAIN_DEFAULT = re.compile(r"None|True|False|\d+|'.*'")


def code_about(name, page):
    """The code, inline or in blocks, in the section of the module that a name belongs to."""
    sections = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    name = "tfrecorder" if name.startswith("DataFrame.") else name
    module = max((module for module in sections if f"{name}.".startswith(f"{module}.")), key=len)
    return "\n".join([module, *(code for _, code in re.findall(r"(`+)(.+?)\1", sections[module], re.DOTALL))])


def is_documented(name, argument, default, page):
    if name == "Release.dataset":  # its keywords, which are no part of the signature
        return f"\n| `{argument}` |" in page.partition("### Read options")[2].partition("\n#")[0]
    code, member = code_about(name, page), name.rpartition(".")[2]
    if argument is None:
        return bool(re.search(rf"\b{member}\b", code))
    if default and PLAIN_DEFAULT.fullmatch(default):
        argument += "=" + default.replace("'", '"')
    signatures = re.findall(rf"\b{member}\(((?:[^()]|\([^()]*\))*)\)", code)
    return any(re.search(rf"\b{re.escape(argument)}(?!\w)", signature) for signature in signatures)


def undocumented(facts, page=PAGE):
    parsed = (FACT.fullmatch(fact) for fact in sorted(facts))
    return [fact[0] for fact in parsed if fact and not is_documented(*fact.groups(), page)]


def test_it_has_all_that_was_released():
    assert undocumented(surface.released("python")) == []


@pytest.mark.system
def test_it_has_all_that_is_public_now():
    assert undocumented(surface.present("python")) == []


@pytest.mark.heavy
def test_it_has_the_attributes_of_the_objects_that_calls_return(tmp_path):
    write_release(tmp_path, [3])
    release = open_release(tmp_path)
    returned = [release, release.features["id"], release.batches("train", 1), InputMeter()]
    facts = [
        f"{module}.{member}"
        for module, values in {"shardline.reader": returned, "tfrecorder": [IMAGE_CSV_SCHEMA]}.items()
        for value in values
        for member in set(dir(value)) - set(dir(dict))
        if not member.startswith("_")
    ]
    assert "shardline.reader.vocabulary_size" in facts
    assert undocumented(facts) == []


@pytest.mark.parametrize(
    ("text", "instead", "fact"),
    [
        ("check_specs(folder)", "check(folder)", "shardline.airflow.check_specs"),
        ("position(source, step)", "position(source)", "shardline.reader.Release.position takes step"),
        ("channels=3", "channels=1", "shardline.reader.image.decode takes channels with default 3"),
        ("| `cache` |", "| |", "Release.dataset takes cache"),
    ],
)
def test_a_missing_name_or_argument_and_a_wrong_default_are_noticed(text, instead, fact):
    assert fact in undocumented(surface.released("python"), PAGE.replace(text, instead))
