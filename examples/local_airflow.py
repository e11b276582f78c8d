"""Starts Airflow on loopback, with the flights in a warehouse table, until Ctrl-C. Run by `make airflow`.

Every start is a fresh one: it empties its folder, and its databases end with it.
"""

import argparse
import base64
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path

import flights_warehouse
import psutil
from private_postgres import find_binaries, private_postgres

ROOT = Path(__file__).resolve().parent.parent
AIRFLOW = [sys.executable, "-m", "airflow"]
SERVICES = {
    "api-server": ["--workers", "1"],
    "scheduler": ["--skip-serve-logs"],  # its log server would listen on every interface
    "dag-processor": [],
}
MARKER = "local_airflow.pid"


def make_home(home: Path) -> None:
    if home.exists() and any(home.iterdir()) and not (home / MARKER).exists():
        raise SystemExit(f"{home} holds other files, which a start would delete. Give a new folder with --home.")
    with suppress(OSError, ValueError, psutil.Error):
        if Path(__file__).name in " ".join(psutil.Process(int((home / MARKER).read_text())).cmdline()):
            raise SystemExit(f"Airflow is already running in {home}. Stop it, or give another --home.")
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(0o700, parents=True)
    (home / MARKER).write_text(str(os.getpid()))
    (home / "dags").mkdir()
    for file in [*ROOT.glob("dags/*.py"), ROOT / "examples/train_dag.py", ROOT / "examples/train_flights.py"]:
        shutil.copy(file, home / "dags")


def settings(home: Path, port: int) -> dict[str, str]:
    return {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(os.urandom(32)).decode(),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "30",
        "SHARDLINE_SPECS": str(home / "schemas"),
        "SHARDLINE_ROOT": str(home / "store"),
        "MODELS_FOLDER": str(home / "models"),
    }


@contextmanager
def databases(home: Path, sqlite: bool) -> Iterator[dict[str, str]]:
    if sqlite or not (binaries := find_binaries()):
        print("Using SQLite, with one task at a time. With PostgreSQL installed, tasks run side by side.", flush=True)
        yield {"AIRFLOW__CORE__PARALLELISM": "1", "WAREHOUSE_URL": f"sqlite:///{home}/warehouse.db"}
        return
    with private_postgres(binaries, "shardline", secrets.token_hex(16)) as server:
        yield {
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": server.new_database("airflow"),
            "SHARDLINE_CATALOG": server.new_database("catalog"),
            "WAREHOUSE_URL": server.new_database("warehouse"),
        }


def start(home: Path, name: str, *arguments: str) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches this process alone."""
    with (home / f"{name}.log").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen([*AIRFLOW, name, *arguments], cwd=home, start_new_session=True, **streams)


def stop(processes: dict[str, subprocess.Popen[bytes]]) -> None:
    """Tasks too, which a stopping scheduler would wait for."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    alive = [psutil.Process(process.pid) for process in processes.values() if process.poll() is None]
    alive += [child for process in alive for child in process.children(recursive=True)]
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        alive = psutil.wait_procs(alive, timeout=8)[1]


def check(home: Path, processes: dict[str, subprocess.Popen[bytes]]) -> None:
    for name, process in processes.items():
        if process.poll() is not None:
            raise SystemExit(f"Airflow's {name} has ended. See {home / name}.log.")


def healthy(address: str) -> bool:
    """The route answers 200 even without a scheduler, so its body decides."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{address}/api/v2/monitor/health", timeout=10
        ) as response:
            health = json.load(response)
    except OSError:
        return False
    return all(health[part]["status"] == "healthy" for part in ("metadatabase", "scheduler", "dag_processor"))


def greet(home: Path, address: str, password: str, first: date) -> None:
    print(
        f"""
Airflow is running at {address}
  Username: admin
  Password: {password}

Open flights_ingest, press Trigger, choose Backfill, and give any past days from {first} on.
flights_publish then makes one release, shown in its Release tab, and flights_train trains on it.

In another terminal:  . {shlex.quote(os.path.relpath(home / "env"))} && shardline releases flights
Press Ctrl-C to stop.""",
        flush=True,
    )


def main(home: Path, port: int, sqlite: bool) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise SystemExit(f"Port {port} is not free. Choose another, as in `make airflow PORT=8081`.") from None
    home = home.resolve()
    make_home(home)
    print("Setting up Airflow and the warehouse. This takes about a minute.", flush=True)
    for name in [name for name in os.environ if name.startswith(("AIRFLOW", "SHARDLINE_"))]:
        del os.environ[name]  # they may point at a real installation
    with ExitStack() as stack:
        environment = settings(home, port) | stack.enter_context(databases(home, sqlite))
        os.environ.update(environment)
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in environment.items()]
        (home / "env").write_text("".join(lines) + f'export PATH={shlex.quote(os.path.dirname(AIRFLOW[0]))}:"$PATH"\n')
        password = secrets.token_urlsafe(12)
        (home / "passwords.json").write_text(json.dumps({"admin": password}))

        processes: dict[str, subprocess.Popen[bytes]] = {}
        stack.callback(stop, processes)
        processes["db"] = start(home, "db", "migrate")
        if processes["db"].wait():
            raise SystemExit(f"Airflow's database could not be set up. See {home / 'db.log'}.")
        del processes["db"]
        first = flights_warehouse.set_up(environment["WAREHOUSE_URL"], home / "schemas")
        for name, arguments in SERVICES.items():
            processes[name] = start(home, name, *arguments)
        while not healthy(environment["AIRFLOW__API__BASE_URL"]):
            check(home, processes)
            time.sleep(1)
        greet(home, environment["AIRFLOW__API__BASE_URL"], password, first)
        while True:
            check(home, processes)
            time.sleep(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--home", type=Path, default=ROOT / "build/airflow", help="for logs, specs and the store")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--sqlite", action="store_true", help="even where PostgreSQL is installed")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        main(**vars(parser.parse_args()))
    except KeyboardInterrupt:
        print("\nAirflow has stopped.")
