"""Lists what programs can rely on, which is what the manual shows. A fact is a line, so versions compare as sets.

At a release, `python -m tests.released.surface` adds the new facts to the text files beside this one.
"""

import contextlib
import enum
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from itertools import filterfalse
from pathlib import Path

import pydantic
import typer

FOLDER = Path(__file__).parent
REPOSITORY = FOLDER.parent.parent
PUBLIC_MODULES = (
    "shardline",
    "shardline.errors",
    "shardline.reader",
    "shardline.reader.image",
    "shardline.sources",
    "shardline.airflow",
    "tfrecorder",
)
# Public too, though they have no `__all__`.
TFRECORDER_MODULES = ("tfrecorder.input_schema", "tfrecorder.schema", "tfrecorder.types")
REQUIRES = " requires "
"""Marks the facts that bind the caller. Such a fact may go, but no released name may gain one."""
# Shardline's own sources use these. Their names have no underscore, but plug-ins are promised nothing about them.
PRIVATE = re.compile(
    r"shardline\.sources\.(Request(\.| takes )(archive|backfill|only|others|settled)|(Source|Files)\.(all_cells"
    r"|copied_files|found_names|has_unread_tables|is_being_replaced|is_part|job_of|mirrors|out_of_reach|path_cells"
    r"|content_hash|edit_cells|holds_more_than_rows|reads|strays"
    r"|read_copy|ready_files|transactional|waiting|wanted_bytes|wanted_drops|write_without))\b"
)

COMMANDS = (
    "init orders --name drafted",
    "init photos --name drafted_photos",
    "plan orders.yaml --refit",
    "ingest orders.yaml",
    "publish orders.yaml",
    "run orders.yaml",
    "run missing.yaml",
    "releases orders",
    "lineage orders",
    "lineage orders --file 1.csv",
    "lineage photos --file 0.jpg",
    "quarantine orders",
    "diff orders@1 orders",
    "inspect orders",
    "inspect photos --output records",
    "report orders",
    "verify orders --deep",
    "tag orders@1 prod",
    "tag orders prod --delete",
    "forget orders.yaml 5.csv",
    "gc orders --keep 1 --grace-days 0",
    "recover orders",
)


def python_facts():
    from shardline.reader.release import ReadKeywords
    from tfrecorder._calls import Accessor

    for name in (*PUBLIC_MODULES, *TFRECORDER_MODULES):
        module = importlib.import_module(name)
        for member in module.__all__ if name in PUBLIC_MODULES else _own_names(module):
            yield from filterfalse(PRIVATE.match, _describe(f"{name}.{member}", getattr(module, member)))
    yield from _describe("DataFrame.tensorflow.to_tfr", Accessor.to_tfr)
    yield from (f"Release.dataset takes {keyword}" for keyword in ReadKeywords.__annotations__)


def _own_names(module):
    source = inspect.getsource(module)
    return [name for name in vars(module) if re.search(rf"(^class |^|= ){name}( =|:|\()", source, re.MULTILINE)]


def _describe(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    elif inspect.isclass(value):
        yield from _members(name, value)


def _members(name, cls):
    yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:] if issubclass(base, Exception))
    yield from (f"{name}{REQUIRES}a method {method}" for method in getattr(cls, "__abstractmethods__", ()))
    if issubclass(cls, pydantic.BaseModel):
        yield from (f"{name}.{field}" for field in cls.model_fields)
        return
    if inspect.isfunction(cls.__init__) and not issubclass(cls, enum.Enum) and cls.__name__ != "Release":
        yield from _parameters(name, cls.__init__)
    for base in cls.__mro__:
        if base.__module__.startswith(("shardline", "tfrecorder")):
            for member in (member for member in vars(base) if not member.startswith("_")):
                value = inspect.getattr_static(cls, member)
                yield from _describe(f"{name}.{member}", value if inspect.isfunction(value) else None)


def _parameters(name, function):
    parameters = inspect.signature(function).parameters.values()
    for position, parameter in enumerate(parameter for parameter in parameters if parameter.name != "self"):
        yield f"{name} takes {parameter.name}"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {parameter.name} at position {position}"
        if parameter.default is not parameter.empty:
            default = re.sub(r"<[\w.]*\.(\w+) object at .*>", r"<\1>", repr(parameter.default))
            yield f"{name} takes {parameter.name} with default {default}"
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}{REQUIRES}{parameter.name}"


def command_facts():
    from shardline.cli.app import app

    group = typer.main.get_command(app)
    for name, command in {"shardline": group, **{f"shardline {n}": c for n, c in group.commands.items()}}.items():
        yield name
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        for parameter in command.params:
            words = [f"argument {arguments.index(parameter)}"] if parameter in arguments else parameter.opts
            for word in words:
                yield f"{name} takes {word}"
                if parameter.required:
                    yield f"{name}{REQUIRES}{word}"
                if parameter.default is not None:
                    yield f"{name} takes {word} with default {parameter.default!r}"
                if parameter.envvar:
                    yield f"{name} takes {word} from {parameter.envvar}"


def spec_facts():
    """From the JSON Schema, which another test holds to the model."""
    schema = json.loads((REPOSITORY / "schemas/spec.schema.json").read_text())

    def walk(path, node):
        if "$ref" in node:
            yield from walk(path, schema["$defs"][node["$ref"].rpartition("/")[2]])
        for key, child in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk(f"{path}.{key}", child)
        for key in ("additionalProperties", "items", "propertyNames"):
            if isinstance(node.get(key), dict):
                yield from walk(f"{path}.*", node[key])
        for option in node.get("anyOf", []):
            yield from walk(path, option)
        for case in node.get("allOf", []):
            yield from walk(f"{path}({case['if']['properties']['kind']['const']})", case["then"])
        yield from (f"{path}{REQUIRES}{key}" for key in node.get("required", []))
        yield from (f"{path} may be {json.dumps(value)}" for value in node.get("enum", []))
        if not isinstance(node.get("default", {}), dict):
            yield f"{path} has default {json.dumps(node['default'])}"

    return walk("spec", schema)


def airflow_facts():
    from shardline.airflow import build_dags, release_asset
    from shardline.airflow.plugin import ShardlinePlugin
    from shardline.airflow.report import app

    Path("data.yaml").write_text(
        "{name: data, source: {kind: csv, path: a.csv}, columns: {at: date}, partition: {column: at}, retention: {}}"
    )
    for dag in build_dags("data.yaml"):
        yield from (f"{dag.dag_id} has the parameter {name}" for name in dag.params)
        for task in dag.tasks:
            yield f"{dag.dag_id} has the task {task.task_id}"
            yield from (f"{dag.dag_id}.{task.task_id} updates {asset.name}" for asset in task.outlets)
    yield f"releases are announced on {release_asset('data').name}"
    [prefix] = (entry["url_prefix"] for entry in ShardlinePlugin.fastapi_apps)
    yield from (f"{method} {prefix}{route.path}" for route in app.routes for method in route.methods)


def json_facts():
    """Each command in turn, on the store of format 1 with one more drop."""
    from typer.testing import CliRunner

    import shardline
    from shardline.cli.app import app

    with tarfile.open(REPOSITORY / "tests/formats/1.tar.xz") as archive:
        archive.extractall(filter="data")
    rows = "".join(f"2024-01-0{n % 2 * 4 + 1}T12:00:00,{500 + n},{n % 9},Lima,new\n" for n in range(40))
    Path("orders/5.csv").write_text("at,id,amount,city,note\n" + rows)
    for command in COMMANDS:
        result = CliRunner().invoke(app, [*command.split(), "--json"])
        yield f"{command}: exits {result.exit_code}"
        yield from _keys(f"{command}: ", json.loads(result.stdout))
    yield from _keys("shardline.run: ", shardline.run("orders.yaml"))


def _keys(path, value):
    """Ids, dates and reasons are data, so a star stands for them."""
    if value is not None:
        yield f"{path} is {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict):
        for key, member in value.items():
            name = key if re.fullmatch("[a-z_]+(256)?", key) else "*"
            yield f"{path}.{name}"
            yield from _keys(f"{path}.{name}", member)
    elif isinstance(value, list):
        for member in value:
            yield from _keys(f"{path}[]", member)


PARTS = {
    "python": python_facts,
    "commands": command_facts,
    "spec": spec_facts,
    "airflow": airflow_facts,
    "json": json_facts,
}


def released(part):
    return set((FOLDER / f"{part}.txt").read_text().splitlines())


@cache
def _words_of_the_manual():
    """Those in its code, inline or in blocks."""
    pages = "".join(page.read_text() for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")])
    return {word for _, code in re.findall(r"(`+)(.+?)\1", pages, re.DOTALL) for word in re.findall(r"\w+", code)}


def is_shown(part, fact):
    """Other tests hold the manual to all Python names, flags and spec keys. Of the JSON, it shows only some keys."""
    return part != "json" or _words_of_the_manual() >= set(re.findall(r"\.(\w+)", fact.partition(": ")[2]))


def present(part):
    """Found in a process of its own, since importing Airflow takes over logging."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "tests.released.surface", part, folder], cwd=REPOSITORY, check=True)
        return set(json.loads(Path(folder, "facts.json").read_text()))


def breaks(before, after):
    """What a program that was written against `before` would miss in `after`, or be newly asked for."""
    removed = {fact for fact in before - after if REQUIRES not in fact}
    names = {fact.partition(REQUIRES)[0] for fact in before}
    demanded = {fact for fact in after - before if REQUIRES in fact and fact.partition(REQUIRES)[0] in names}
    return sorted(removed | demanded)


def _write_facts(part, folder):
    os.environ["AIRFLOW_HOME"] = folder
    with contextlib.chdir(folder):
        Path("facts.json").write_text(json.dumps(sorted(set(PARTS[part]()))))


def _record_release():
    for part in PARTS:
        file, facts = FOLDER / f"{part}.txt", present(part)
        if file.exists() and (broken := breaks(released(part), facts)):
            sys.exit("\n".join(["These would break released programs:", *broken]))
        file.write_text("".join(f"{fact}\n" for fact in sorted(facts) if is_shown(part, fact)))


if __name__ == "__main__":
    if sys.argv[1:]:
        _write_facts(*sys.argv[1:])
    else:
        _record_release()
