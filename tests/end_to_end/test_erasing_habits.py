"""People's slips, with erasures, trials and edits of `path` among them. A purge that succeeds leaves no trace."""

import gzip
import json
import os
import shutil
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from shardline.reader import open_release
from tests.end_to_end.test_habits import COLUMNS, PICK, Delivery, FolderHabits, Habits, play
from tests.helpers.traces import traces

PEOPLE = 29
TOKENS = {"type": "string", "transform": "vocabulary"}


def cells(row):
    """`remark` and `friend` are not declared. A person's number is in each of their own cells."""
    own, friend = row.id % PEOPLE, (row.id + 3) % PEOPLE
    known = {"at": row.at.isoformat(), "id": row.id, "version": row.version, "item": f"item{row.id % 3}"}
    personal = {name: f"{name}{own:02d}x" for name in ("user", "mail", "remark")}
    return known | personal | {"friend": f"knows user{friend:02d}x" if row.id % 4 == 1 else "nobody"}


class Erasing(Habits):
    columns = COLUMNS | dict.fromkeys(["user", "mail", "item"], TOKENS) | {"name": TOKENS | {"lookup": "people"}}
    erased = purged = blanked = frozenset()

    def declare(self, columns=None):
        if not (people := self.project.folder / "people.csv").exists():
            people.write_text("mail,name\n" + "".join(f"mail{n:02d}x,name{n:02d}x\n" for n in range(PEOPLE)))
        lookup = {"source": {"kind": "csv", "path": "people.csv"}, "match": ["mail"], "embed": True}
        self.project.raw |= {"lookups": {"people": lookup}, "refit": "grow"}
        super().declare(columns)

    def expected(self):
        return [(id_, version) for id_, version in super().expected() if id_ % PEOPLE not in self.erased]

    def token_ids(self):
        release = open_release(self.project.dataset)
        names = ("user", "mail", "item", "name")
        return {token: id_ for name in names for id_, token in enumerate(release.vocabulary(name)) if token}

    @precondition(lambda self: len(self.erased) < 3 and len(self.last_good) > 3)
    @rule(number=PICK, way=st.sampled_from(["purge", "purge", "gc"]))
    def erase(self, number, way):
        person, before = self.last_good[number % len(self.last_good)][0] % PEOPLE, self.token_ids()
        value, purge = f"user{person:02d}x", way == "purge"
        foretold, result = (self.project.erase(value, purge=purge, dry_run=dry_run) for dry_run in (True, False))
        assert [foretold[key] for key in ("erased", "elsewhere")] == [result[key] for key in ("erased", "elsewhere")]
        self.erased |= {person}
        if result["problems"]:
            assert "--blank" in " ".join(result["problems"])
            assert traces(self.project.root, [value])
            result = self.project.erase(value, purge=purge, blank=True)
            self.blanked |= {person}
        assert (result["problems"], result["purged"]) == ([], purge)
        if not purge:
            assert self.project.gc()["problems"] == []
        self.purged |= {person}
        assert traces(self.project.root, [value]) == []
        assert self.token_ids() == {token: id_ for token, id_ in before.items() if not token.endswith(f"{person:02d}x")}
        self.check()

    @rule(name=st.sampled_from(["one", "other"]))
    def try_a_spec(self, name):
        self.declare({"remark": {"type": "string", "transform": "vocabulary"}})
        self.project.run(trial=name)
        self.declare()

    @invariant()
    def has_no_trace(self):
        """Others may name the person in later rows, unless the value is blanked."""
        secrets = [f"{name}{person:02d}x" for person in self.purged for name in ("mail", "remark", "name")]
        secrets += [f"user{person:02d}x" for person in self.blanked]
        assert not secrets or traces(self.project.root, secrets) == []


class ErasingInFolders(Erasing, FolderHabits):
    def content(self, delivery):
        frame = pd.DataFrame(map(cells, delivery.rows), columns=list(cells(self.made[0])))
        if self.kind == "parquet":
            return frame.astype(dict.fromkeys(["user", "remark"], "category")).to_parquet()
        lines = (f"{json.dumps(cells(row))}\n" for row in delivery.rows)
        return (frame.to_csv(index=False) if self.kind == "csv" else "".join(lines)).encode()

    def write(self, name, delivery):
        is_packed, content = name.endswith(".gz") and self.kind != "parquet", self.content(delivery)
        self.project.drop(name, gzip.compress(content) if is_packed else content)
        return name

    @precondition(lambda self: "grain" not in self.settings and "timezone" not in self.settings)
    @rule()
    def point_path_elsewhere_for_a_night(self):
        delivery, source = Delivery(self.new_rows(next(self.later_days))), self.project.raw["source"]
        (folder := self.project.folder / f"other{next(self.names)}").mkdir()
        (folder / "rows").write_bytes(self.content(delivery))
        self.deliveries.append(delivery)
        for path in (f"{folder.name}/*", source["path"]):
            self.project.declare(source=source | {"path": path})
            self.check()


class ErasingInDelta(Erasing):
    def __init__(self):
        super().__init__()
        self.rows, self.day, self.table = [], 0, self.project.folder / "table"
        self.project.declare(source={"kind": "delta", "path": "table"})
        self.declare()
        for _ in range(3):
            self.deliver()

    @precondition(lambda self: self.day < 27)
    @rule()
    def deliver(self):
        self.day += 1
        self.rows += (rows := self.new_rows(self.day))
        write_deltalake(self.table, pa.Table.from_pylist(list(map(cells, rows))), mode="append")
        self.check()

    @rule(number=PICK)
    def correct(self, number):
        row = self.rows[at := number % len(self.rows)]
        self.rows[at] = replace(row, version=row.version + 1)
        DeltaTable(self.table).update({"version": "version + 1"}, predicate=f"id = {row.id}")
        self.check()

    @rule()
    def compact(self):
        DeltaTable(self.table).optimize.compact()
        self.check()

    @rule()
    def move_the_table(self):
        self.table = shutil.move(self.table, self.table.with_name(f"{self.table.name}x"))
        self.project.declare(source={"kind": "delta", "path": self.table.name})
        self.check()


@pytest.mark.system
@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "delta"])
def test_a_purge_leaves_no_trace_and_moves_no_other_id(kind):
    play(ErasingInDelta if kind == "delta" else ErasingInFolders, kind=kind, examples=int(os.environ.get("SEEDS", "3")))
