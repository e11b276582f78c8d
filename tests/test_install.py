"""The package as users get it: built, and run away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.project import REPOSITORY

pytestmark = pytest.mark.system

UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs(project, origin):
    requirement, site = f"shardline @ git+{REPOSITORY.as_uri()}", project.folder / "site"
    if origin == "wheel":
        subprocess.run([UV, "build", "-q", "--wheel", "-o", project.folder, REPOSITORY], check=True)
        [requirement] = project.folder.glob("*.whl")
    install = [UV, "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", site, requirement]
    subprocess.run(install, check=True)
    project.declare({"x": {"type": "float", "transform": "zscore"}}).drop("a.csv", "x", "1", "3")
    options = {"cwd": project.folder, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    found = subprocess.check_output([sys.executable, "-c", "import shardline; print(shardline.__file__)"], **options)
    assert found.startswith(str(site))
    assert "Published data@1" in subprocess.check_output([site / "bin/shardline", "run", "data.yaml"], **options)
    assert "create-tfrecords" in subprocess.check_output([site / "bin/tfrecorder", "--help"], **options)
