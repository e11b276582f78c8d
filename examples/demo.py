"""Builds January's flights, lets the real DAGs add one night, and reads a batch. Run by `make demo`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from flights_data import write_all_drops

ROOT = Path(__file__).resolve().parent.parent
DEMO = Path("build/demo")
SPEC = DEMO / "schemas/flights.yaml"
STORE = DEMO / "store"
BIN = Path(sys.executable).parent


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def shardline(*arguments: object) -> None:
    print("$ shardline", *arguments, "--root", STORE, flush=True)
    subprocess.run([BIN / "shardline", *map(str, arguments), "--root", STORE], check=True)


def airflow(*arguments: str) -> None:
    environment = {
        "AIRFLOW_HOME": ROOT / DEMO / "airflow",
        "AIRFLOW__CORE__DAGS_FOLDER": ROOT / "dags",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "SHARDLINE_SPECS": ROOT / SPEC.parent,
        "SHARDLINE_ROOT": ROOT / STORE,
    }
    log = DEMO / "airflow.log"
    print("$ airflow", *arguments, flush=True)
    with log.open("a") as file:
        env = os.environ | {name: str(value) for name, value in environment.items()}
        if subprocess.run([BIN / "airflow", *arguments], env=env, stdout=file, stderr=file).returncode:
            raise SystemExit(f"Airflow failed. See {log}.")


def show_reuse() -> None:
    first, second = (json.loads((STORE / f"flights/releases/{version:06d}.json").read_text()) for version in (1, 2))
    old, new = ({s["path"] for split in m["splits"].values() for s in split["shards"]} for m in (first, second))
    added = sorted(set(second["partitions"]) - set(first["partitions"]))
    print(f"\nRelease 2 reused {len(new & old)} shards and converted {len(new - old)}, for {', '.join(added)}.")


def show_batch() -> None:
    code = f"""
from shardline.reader import open_release

release = open_release("{STORE}/flights")
features, late = next(iter(release.dataset("train", batch_size=6, label="late")))
for name, values in {{**features, "late": late}}.items():
    print(f"{{name:>16}}", *(f"{{round(value, 2):>7}}" for value in values.numpy().tolist()))
print(f"{{'carrier, as text':>16}}", *(f"{{release.vocabulary('carrier')[i]!s:>7}}" for i in features["carrier"]))
"""
    # In a process of its own, since TensorFlow writes its start-up notices straight to standard error.
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    print(result.stdout, end="")


def main() -> None:
    os.chdir(ROOT)
    os.environ.pop("SHARDLINE_CATALOG", None)
    shutil.rmtree(DEMO, ignore_errors=True)
    for file in ("schemas/flights.yaml", "expectations/flights.json"):
        (DEMO / file).parent.mkdir(parents=True)
        shutil.copy(file, DEMO / file)

    heading("January's flights arrive as 31 CSV drops, with their weather and a table of planes")
    write_all_drops(DEMO / "drops", last="2013-01-31")
    shardline("run", SPEC)

    heading("1 February arrives, and Airflow runs that night's DAGs")
    write_all_drops(DEMO / "drops", "2013-02-01", "2013-02-01")
    airflow("db", "migrate")
    airflow("dags", "test", "flights_ingest", "2013-02-02T02:00:00-05:00")
    airflow("dags", "test", "flights_publish")
    shardline("releases", "flights")
    show_reuse()

    heading("A training job reads a batch")
    show_batch()


if __name__ == "__main__":
    main()
