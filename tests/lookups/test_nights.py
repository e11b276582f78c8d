"""Nights of payments, an overwritten table, daily totals and late disputes, against a model in plain Python."""

import random
from datetime import datetime, timedelta

import pytest

from shardline import api
from tests.helpers.lookups import KEY, read_at
from tests.helpers.project import AT_AND_ID, DAILY

USERS, WAIT, FEATURES = "abcde", 2, ("level", "total", "before", "rate")


def at(hour):
    return (datetime(2024, 1, 1) + timedelta(hours=hour)).isoformat(timespec="minutes")


class World:
    """Times are hours since 2024 began. Each night's run reads the day before, at 02:00."""

    def __init__(self, project, generator):
        self.project, self.random = project, generator
        self.payments, self.readings, self.totals, self.disputes, self.rates = [], [], {}, [], []
        self.users = dict.fromkeys(USERS[:3], (0, 0))
        self.declare("int")

    def declare(self, amount):
        def table(name, match, **keys):
            return {"source": {"kind": "csv", "path": f"drops/{name}"}, "match": match, **keys}

        def value(lookup, kind="int", role="feature", **keys):
            return {"type": kind, "lookup": lookup, "role": role, "fill": -1, **keys}

        lookups = {
            "users": table("users", "user"),
            "totals": table("totals", "user", as_of={"column": "day"}),
            "rates": table("rates", [], as_of={"column": "valid", "known": "written"}),
            "past": {"source": "self", "match": "user", "as_of": {"column": "at", "within": "30h", "last": 3}},
            "disputes": table("disputes", "id", after={"column": "on", "within": f"{WAIT}d"}),
        }
        columns = AT_AND_ID | {
            "user": KEY,
            "amount": amount,
            "level": value("users", amount),
            "banned": value("users", role="label"),
            "total": value("totals"),
            "rate": value("rates"),
            "before": value("past", f"list[{amount}]", **{"from": "amount"}),
            "loss": value("disputes", role="label"),
        }
        self.project.declare(columns, partition=DAILY, lookups=lookups, anomalies="ignore")

    def play(self, day):
        draw, drop, start = self.random.randrange, self.project.drop, 24 * day
        hours = [start + self.random.choice([0, 1, 2, 2, 3, 12, 23]) for _ in range(8)]
        today = [(100 * day + n, hour, self.random.choice(USERS), draw(3)) for n, hour in enumerate(hours)]
        self.payments += today
        drop(f"{day}.csv", "id,at,user,amount", *(f"{n},{at(hour)},{user},{x}" for n, hour, user, x in today))

        for user in self.random.sample(USERS, 2):
            if user in self.users and len(self.users) > 3 and not draw(2):
                del self.users[user]
            else:
                self.users[user] = draw(3), draw(2)
        self.readings.append((start + 26, dict(self.users)))
        drop("users/all.csv", "user,level,banned", *(f"{user},{a},{b}" for user, (a, b) in self.users.items()))

        totals = {(user, day): sum(x for _, _, other, x in today if other == user) for _, _, user, _ in today}
        self.totals |= totals
        drop(
            f"totals/{day}.csv", "user,day,total", *(f"{user},{at(start)[:10]},{x}" for (user, _), x in totals.items())
        )

        valid = {start + 1, *(self.random.sample([one for one, _, _ in self.rates], 1) if self.rates else [])}
        rates = [(hour, start + draw(1, 24), draw(100)) for hour in sorted(valid)]
        self.rates += rates
        drop(f"rates/{day}.csv", "valid,written,rate", *(f"{at(a)},{at(b)},{x}" for a, b, x in rates))

        disputes = [(n, start + draw(24), draw(1, 99)) for n, *_ in self.random.sample(self.payments[-32:], 6)]
        self.disputes += disputes
        drop(f"disputes/{day}.csv", "id,on,loss", *(f"{n},{at(hour)},{x}" for n, hour, x in disputes))

    def expected(self, days):
        rows = {}
        for number, hour, user, _ in self.payments:
            if hour // 24 + WAIT >= days:
                continue
            versions = [(read, table.get(user)) for read, table in self.readings]
            versions = versions[next((n for n, (_, row) in enumerate(versions) if row), 0) :]
            version = [versions[0][1], *(row for read, row in versions if read <= hour)][-1]
            totals = [x for (other, day), x in self.totals.items() if other == user and 24 * (day + 1) <= hour]
            earlier = sorted((t, x) for _, t, other, x in self.payments if other == user and hour - 30 <= t < hour)
            losses = sorted((t, x) for n, t, x in self.disputes if n == number and hour < t <= hour + 24 * WAIT)
            rows[number] = {
                "level": version and version[0],
                "banned": self.users[user][1] if user in self.users else None,
                "total": totals[-1] if totals else None,
                "rate": max((rate for rate in self.rates if max(rate[:2]) <= hour), default=[None] * 3)[2],
                "before": [x for _, x in earlier[-3:]] or None,
                "loss": losses[0][1] if losses else None,
            }
        return rows

    def found(self):
        assert self.project.ingest()["problems"] == []
        return {row["id"]: {name: row[name] for name in (*FEATURES, "banned", "loss")} for row in self.project.staged()}


@pytest.mark.parametrize("seed", range(3))
def test_nothing_that_comes_later_changes_a_feature_and_all_equals_the_model(project, monkeypatch, seed):
    world, published = World(project, random.Random(seed)), {}
    for day in range(9):
        world.play(day)
        read_at(monkeypatch, at(24 * day + 26))
        found, late = world.found(), set(USERS) - {user for _, table in world.readings[:-1] for user in table}
        assert found == world.expected(day + 1)
        for number, _, user, _ in (payment for payment in world.payments if payment[0] in published):
            features = [name for name in FEATURES if name != "level" or user not in late]  # a late key fills its misses
            assert [found[number][name] for name in features] == [published[number][name] for name in features]
        published = found
    assert all(any(row[name] is not None for row in published.values()) for name in (*FEATURES, "banned", "loss"))
    project.gc()
    world.declare("double")
    assert world.found() == published
    (project.root / "catalog.sqlite").unlink()
    api.recover("data", project.location)
    assert project.ingest()["ingest"]["staged"] == []
    world.declare("int")
    assert world.found() == published
