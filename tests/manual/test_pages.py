"""The manual's links, specs, commands and imports. test_snippets.py runs its Python."""

import ast
import json
import re

import pytest
import typer
import yaml

from shardline.cli.app import app
from shardline.spec import load_spec
from tests.helpers.manual import FENCED, PAGES, blocks_of
from tests.helpers.project import REPOSITORY
from tests.released import surface

LEAST_SPEC = {"name": "least", "source": {"kind": "csv", "path": "a.csv"}, "columns": {"x": "int"}}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(*languages):
    found = [(page, block.text) for page in PAGES for block in blocks_of(page, *languages)]
    return pytest.mark.parametrize("text", [text for _, text in found], ids=[page.name for page, _ in found])


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@every_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@every_page
def test_every_python_block_is_one_that_the_tests_find(page):
    """One that is indented, or marked `py`, would never be run."""
    fences = re.findall(r"(?:```|~~~) *py", page.read_text(), re.IGNORECASE)
    assert len(fences) == len(blocks_of(page, "python"))


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\((docs/[\w/-]+\.md)\)", PAGES[0].read_text()))
    assert listed == {str(page.relative_to(REPOSITORY)) for page in REPOSITORY.glob("docs/**/*.md")}


@blocks("yaml")
def test_specs_and_parts_of_specs_load(text, tmp_path):
    whole = "name" in (keys := yaml.safe_load(text))
    rest = {} if whole else {key: value for key, value in LEAST_SPEC.items() if key not in keys}
    (tmp_path / "spec.yaml").write_text(text + (yaml.safe_dump(rest) if rest else ""))
    assert load_spec(tmp_path / "spec.yaml").name == keys.get("name", "least")


@blocks("json")
def test_json_parses(text):
    assert json.loads(text)


def is_public(name):
    """By the `__all__` of the public modules. Their source is read, since importing Airflow takes over logging."""
    module, _, member = name.rpartition(".")
    if name in surface.PUBLIC_MODULES or name in surface.released("python"):
        return True
    if module not in surface.PUBLIC_MODULES:
        return False
    path = REPOSITORY / "etl" / module.replace(".", "/")
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    return member in ast.literal_eval(re.search(r"__all__ = (\[.*?\])", source, re.DOTALL)[1])


def private_imports(code):
    """What a program imports of ours that is not public."""
    found = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in found if name.partition(".")[0] in ("shardline", "tfrecorder") and not is_public(name)]


@blocks("python")
def test_snippets_parse_and_import_public_names(text):
    assert private_imports(text) == []


@pytest.mark.parametrize(
    "file",
    [*sorted(REPOSITORY.glob("examples/*.py")), *sorted(REPOSITORY.glob("dags/*.py"))],
    ids=lambda file: file.name,
)
def test_examples_import_public_names(file):
    assert private_imports(file.read_text()) == []


def test_a_private_import_is_noticed_even_from_a_module_with_its_own_list_of_names():
    code = "import shardline.api; from shardline.spec import load_spec; from shardline.reader import core, image"
    assert private_imports(code) == ["shardline.api", "shardline.spec.load_spec", "shardline.reader.core"]


@every_page
def test_commands_and_their_options_exist(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"(?:^|`|\$ )shardline ([a-z]+)((?:[^`\n#]|(?<=\\)\n)*)", page.read_text(), re.M):
        known = {flag for parameter in commands[name].params for flag in parameter.opts} | {"--help"}
        assert set(re.findall(r"(?<= )--[\w-]+", rest)) <= known, f"shardline {name}{rest}"


def test_the_architecture_shows_every_package():
    [tree] = (block.text for block in blocks_of(REPOSITORY / "docs/architecture.md") if "etl/" in block.text)
    shown = set(re.findall(r"^  (\w+)(?:/|\.py) ", tree, re.MULTILINE))
    assert shown == {path.stem for path in REPOSITORY.glob("etl/shardline/[a-z]*") if path.name != "py.typed"}
