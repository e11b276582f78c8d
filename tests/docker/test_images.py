"""What can be checked of docker/ without an engine: the compose file, and the images' steps in a clean venv."""

import json
import os
import re
import shlex
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
import yaml

from shardline.workers import beam_runner
from tests.helpers import servers
from tests.helpers.elsewhere import work_elsewhere
from tests.helpers.project import REPOSITORY

DOCKER = REPOSITORY / "docker"
UV = Path(sys.executable).with_name("uv")


def instructions(image, **arguments):
    """The words of each instruction, with the build arguments filled in."""
    text = (DOCKER / f"{image}.Dockerfile").read_text().replace("\\\n", " ")
    defaults = dict(re.findall(r"^ARG (\w+)=(.*)", text, re.MULTILINE))
    lines = string.Template(text).safe_substitute(defaults | arguments).splitlines()
    return [shlex.split(line) for line in lines if line and not line.startswith("#")]


def build(image, folder):
    """Runs the image's COPY, `sed` and `uv` steps. Returns its working folder, and an environment with its venv."""
    work, venv = folder / "work", folder / "venv"
    work.mkdir(parents=True)
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, venv], check=True)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{os.environ['PATH']}"}
    sent = [line[1:] for line in (REPOSITORY / ".dockerignore").read_text().split() if line.startswith("!")]
    for verb, *words in instructions(image):
        if verb == "COPY" and not words[0].startswith("--from"):
            target = work / words[-1]
            target.mkdir(exist_ok=True)
            for source in words[:-1]:
                assert any(Path(source).is_relative_to(path) for path in sent), f".dockerignore hides {source}"
                if (REPOSITORY / source).is_dir():
                    shutil.copytree(REPOSITORY / source, target, dirs_exist_ok=True)
                else:
                    shutil.copy(REPOSITORY / source, target)
        elif [verb, words[0]] == ["RUN", "sed"]:
            subprocess.run(words, cwd=work, check=True)
        elif [verb, words[0]] == ["RUN", "uv"]:
            subprocess.run([UV, *words[1:], "-q"], cwd=work, env=environment, check=True)
    return work, environment


@pytest.fixture
def secrets(tmp_path):
    shutil.copytree(DOCKER, tmp_path / "docker", ignore=shutil.ignore_patterns(".env"))
    said = [subprocess.check_output([tmp_path / "docker/make-env.sh"], text=True) for _ in range(2)]
    assert said[0] == said[1]
    assert (tmp_path / "docker/.env").stat().st_mode & 0o077 == 0
    return dict(line.split("=", 1) for line in (tmp_path / "docker/.env").read_text().splitlines())


def test_ports_are_on_loopback_and_no_secret_is_fixed(secrets):
    text = (DOCKER / "compose.yaml").read_text()
    assert set(re.findall(r"\$\{(\w+):\?", text)) == set(secrets)
    assert len(set(secrets.values())) == len(secrets)
    for name, service in yaml.safe_load(text)["services"].items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert "healthcheck" in service or name == "init"
        for key, value in service["environment"].items():
            assert ":?" in value or not (re.search("PASSWORD|SECRET|KEY", key) or "@" in value), key


def test_the_worker_has_the_drivers_beam_and_what_work_items_need():
    words = {word for instruction in instructions("worker") for word in instruction}
    (beam,) = re.findall(r"^apache-beam==(.*)", (REPOSITORY / "constraints.txt").read_text(), re.MULTILINE)
    assert {f"apache/beam_python3.11_sdk:{beam}", f"apache-beam[gcp]=={beam}", *beam_runner._NEEDS.split()} <= words
    assert {"duckdb", "pandas", "great-expectations", "xopen", "isal", "tensorflow-transform"} <= words


def test_the_workers_python_and_beam_are_build_arguments(tmp_path):
    steps = instructions("worker", PYTHON_VERSION="3.12", BEAM_VERSION="2.99.0")
    words = {word for step in steps for word in step}
    assert {"apache/beam_python3.12_sdk:2.99.0", "python:3.12-slim-bookworm", "apache-beam[gcp]==2.99.0"} <= words
    last_stage = max(number for number, step in enumerate(steps) if step[0] == "FROM")
    assert ["ARG", "BEAM_VERSION"] in steps[last_stage:]  # a stage sees only the arguments that it declares
    pins = Path(shutil.copy(REPOSITORY / "constraints.txt", tmp_path))
    before = set(pins.read_text().splitlines())
    subprocess.run(next(step[1:] for step in steps if step[:2] == ["RUN", "sed"]), cwd=tmp_path, check=True)
    assert [pin.partition("==")[0] for pin in before - set(pins.read_text().splitlines())] == ["apache-beam"]


def test_our_images_are_for_amd64():
    bases = [step for image in ("airflow", "worker") for step in instructions(image) if step[0] == "FROM"]
    assert {step[1] for step in bases} == {"--platform=linux/amd64"}
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"].values()
    assert {service.get("platform") for service in services if service["image"] == "shardline-airflow"} == {
        "linux/amd64"
    }


def test_compose_accepts_the_file_only_with_secrets(secrets, tmp_path):
    def config(compose):
        command = [*compose, "-f", tmp_path / "docker/compose.yaml", "config", "--format", "json"]
        return subprocess.run(command, capture_output=True, text=True)

    def is_current(compose):  # version 1 prints "docker-compose version"
        return shutil.which(compose[0]) and b"Docker Compose" in subprocess.run([*compose, "version"], **quiet).stdout

    quiet = {"capture_output": True}
    compose = next(filter(is_current, [["docker", "compose"], ["docker-compose"]]), None)
    if compose is None:
        pytest.skip("Docker Compose 2 or later is not installed")
    services = json.loads(config(compose).stdout)["services"]
    assert secrets["CATALOG_DB_PASSWORD"] in services["scheduler"]["environment"]["SHARDLINE_CATALOG"]
    (tmp_path / "docker/.env").unlink()
    assert "run docker/make-env.sh" in config(compose).stderr


@pytest.mark.system
def test_the_airflow_images_steps_give_dags_a_plugin_and_the_demo(secrets, tmp_path):
    work, environment = build("airflow", tmp_path / "image")
    declared = dict(pair.split("=", 1) for verb, *pairs in instructions("airflow") if verb == "ENV" for pair in pairs)
    declared |= yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["init"]["environment"]
    with servers.postgres_server() as server:
        login = {"PGHOST": "127.0.0.1", "PGPORT": str(server.port), "PGUSER": server.login}
        login |= {"PGPASSWORD": server.password}
        subprocess.run([DOCKER / "init-databases.sh"], env=os.environ | secrets | login, check=True)
        for key, value in declared.items():
            value = string.Template(re.sub(r"\$\{\w+:-(\w+)\}", r"\1", re.sub(r":\?[^}]*", "", value)))
            value = value.safe_substitute(secrets).replace("@postgres/", f"@127.0.0.1:{server.port}/")
            if key not in ("VIRTUAL_ENV", "PATH"):
                environment[key] = value.replace("/opt/shardline", str(work)).replace("/var/lib", str(tmp_path))

        def inside(command):
            return subprocess.check_output(command.split(), cwd=work, env=environment, text=True)

        assert "The flights begin on" in inside("sh docker/init-airflow.sh")
        dags = inside("airflow dags list --local --output plain")
        assert {"flights_ingest", "flights_publish", "flights_train"} <= set(dags.split())
        assert "/shardline/report/" in inside("airflow plugins --output json")
        assert secrets["ADMIN_PASSWORD"] in next(tmp_path.glob("airflow/*passwords*")).read_text()
        intruder = sa.create_engine(sa.make_url(environment["WAREHOUSE_URL"]).set(database="catalog"))
        with pytest.raises(sa.exc.OperationalError, match="permission denied"):
            intruder.connect()


@pytest.mark.system
def test_the_worker_images_steps_suffice_for_every_work_item(project, tmp_path, monkeypatch):
    _, environment = build("worker", tmp_path / "image")
    functions = work_elsewhere(monkeypatch, ["python"], env=environment, cwd=tmp_path)
    project.declare({"id": "int", "x": {"type": "float", "transform": "zscore"}}).drop("a.csv", "id,x", "1,1", "2,3")
    (project.folder / "own.py").write_text(
        "import tensorflow_transform as tft\ndef preprocessing_fn(raw): return {'own': raw['x'] - tft.mean(raw['x'])}"
    )
    # This runner counts as remote, and opens no port.
    project.declare(preprocess="own.py", runner={"name": "direct", "options": {"direct_running_mode": "in_memory"}})
    assert not [note for note in project.run()["notes"] if "analyzers" in note]
    assert [name.partition(":")[2] for name in functions] == ["perform", "perform", "analyze", "convert"]
    assert project.column("x") == project.column("own") == [-1, 1]


@pytest.mark.system
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_constraints_resolve_on_each_python(python):
    command = [UV, "pip", "compile", "-q", "--all-extras", "--python-version", python, "-c", "constraints.txt"]
    pins = subprocess.check_output([*command, "pyproject.toml"], cwd=REPOSITORY, text=True)
    assert "\ntensorflow-transform==" in pins
