"""Fetches Flink and Spark, each with Beam's job server for it, by the coordinates in tests/engines/pom.xml.

A job server is made from its runner's jar and a manifest. That is what Beam's own `-job-server` jars hold, and
this way the server and the engine's daemons share one download.
"""

import hashlib
import shutil
import subprocess
import zipfile
from pathlib import Path

from tests.helpers import servers
from tests.helpers.project import REPOSITORY

POM = REPOSITORY / "tests/engines/pom.xml"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
DRIVERS = {
    "flink": "org.apache.beam.runners.flink.FlinkJobServerDriver",
    "spark": "org.apache.beam.runners.spark.SparkJobServerDriver",
}
OPENED = [
    f"java.base/{package}"
    for package in ("java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.nio.ch")
]
"""What both engines reach into, and Java 17 hides."""


def home_of(engine):
    return REPOSITORY / "build/engines" / f"{engine}-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"


def fetch_jars(profile):
    if not (shutil.which("java") and shutil.which("mvn")):
        servers.missing("Java and Maven are not installed")
    options = [f"-DoutputDirectory={home_of(profile)}/jars", "-DincludeScope=runtime"]
    subprocess.run(["mvn", "-B", "-q", "-f", POM, "-P", profile, COPY_JARS, *options], check=True)
    return home_of(profile) / "jars"


def fetch(engine):
    home = home_of(engine)
    if (home / "job-server.jar").exists():
        return
    fetch_jars(engine)
    (home / "RELEASE").touch()  # by which Spark knows that its jars are in `jars`
    _write_job_server(home, DRIVERS[engine])


def _write_job_server(home: Path, main):
    # A line of a manifest that begins with a space goes on from the one before.
    jars = "\n  ".join(f"jars/{jar.name}" for jar in sorted(home.glob("jars/*.jar")))
    opened = "\n  ".join(OPENED)
    with zipfile.ZipFile(home / "job-server.jar", "w") as jar:
        lines = ["Manifest-Version: 1.0", f"Main-Class: {main}", f"Class-Path: {jars}", f"Add-Opens: {opened}", ""]
        jar.writestr("META-INF/MANIFEST.MF", "\n".join(lines))
