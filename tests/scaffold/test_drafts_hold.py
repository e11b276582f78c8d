"""Whatever the table, its draft passes its own suite, and loses no row that it did not announce."""

import csv
import random
import re
from datetime import datetime, timedelta

import pytest

NAMES = ["amount", "Store ID", "userId", "end", "created_at", "lat", "type", "label", "No", "größe", "a.b", "x", "y"]
NULLS = ["", "", "NA", "?", "None"]


def cell_maker(generator):
    pick, base = generator.choice, generator.choice([0, -40, 161_000, 10**12, 10**17])
    scale, start = generator.choice([1e-7, 1, 1e9]), datetime(2023, 12, 20)
    pattern = pick(["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%y-%m-%d"])
    return pick(
        [
            lambda n: base + generator.randrange(25),
            lambda n: base + n,
            lambda n: base + generator.random() * scale,
            lambda n: generator.gauss(0, scale),
            lambda n: int(generator.paretovariate(0.8)),
            lambda n: f"{generator.randrange(100, 104)}.0",
            lambda n: 1_700_000_000 + generator.randrange(4_000_000),
            lambda n: (start + timedelta(hours=generator.randrange(700))).strftime(pattern),
            lambda n: pick(["Yes", "no"]),
            lambda n: pick([0, 1]),
            lambda n: pick(["NO", "NA", "PE"]),
            lambda n: pick([" cafe\u0301", "thé ", 'a "b", c', "007"]),
            lambda n: f"u{generator.randrange(40)}",
            lambda n: " ".join(generator.choices(["good", "bad", "so", "so\nso", "é"], k=5)),
            lambda n: str([generator.randrange(9) for _ in range(generator.randrange(3))]),
            lambda n: 7,
        ]
    )


def random_table(generator):
    columns = {"size": [generator.randrange(1000) / 8 for _ in range(generator.choice([3, 60, 250]))]}
    for name in generator.sample(NAMES, 7):
        make, null, gaps = cell_maker(generator), generator.choice(NULLS), generator.choice([0, 0, 0.005, 0.3])
        columns[name] = [null if n and generator.random() < gaps else make(n) for n in range(len(columns["size"]))]
        if len(columns[name]) > 200 and generator.random() < 0.1:
            columns[name][150] = "oops"
    return columns


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(10))
def test_a_draft_holds_for_the_rows_that_it_was_drafted_from(project, drafted, seed):
    generator = random.Random(seed)
    columns = random_table(generator)
    with project.drop("a.csv", b"").open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    draft = drafted(label=generator.choice([None, *columns]))
    report = project.ingest()

    assert draft["rows"] == len(columns["size"])
    assert "expect_" not in str(report["notes"] + report["problems"])
    announced = " ".join(note for note in draft["notes"] if "quarantine" in note)
    for _, _, reason, _ in project.quarantined():
        assert re.search(rf"[:,] {reason.partition(':')[0]} \(", announced), reason
    if not announced:
        assert report["problems"] == []
        dropped = re.search(r"will be dropped: \w+ \((\d+)\)", draft["said"])
        assert len(project.staged()) == draft["rows"] - int(dropped[1] if dropped else 0)


@pytest.mark.heavy
def test_a_drafted_suite_passes_a_narrow_range_and_warns_beyond_it(project, table, drafted):
    table(level=lambda n: 734_512 + n * 7 % 20)
    drafted()
    assert project.ingest()["notes"] == []
    table(file="b.csv", level=lambda n: 734_512 + n * 7 % 20 if n else 735_000)
    assert "expect_column_values_to_be_between" in str(project.ingest()["notes"])
