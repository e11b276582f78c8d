"""A dataset of daily payments with no option set, and the ways in which a night goes wrong."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from shardline import api
from tests.helpers.project import DAILY, Project

COLUMNS = {
    "at": {"type": "timestamp", "role": "ignore"},
    "id": "int",
    "amount": {"type": "float", "transform": "zscore"},
    "shop": {"type": "string", "transform": "vocabulary"},
    "y": {"type": "int", "role": "label"},
}
RUINS = {
    "labels": lambda rows: rows.assign(y=0),
    "nulls": lambda rows: rows.assign(amount=None),
    "cents": lambda rows: rows.assign(amount=rows.amount * 100),
    "tenths": lambda rows: rows.assign(amount=rows.amount / 10),
    "spelling": lambda rows: rows.assign(shop=rows.shop.str.upper()),
}


def name_of(day):
    return str(date(2024, 1, 1) + timedelta(day - 1))


def payments(day, rows=120):
    random = np.random.default_rng(day)
    return pd.DataFrame(
        {
            "at": [f"{name_of(day)}T{n * 24 // rows:02d}:{n % 60:02d}" for n in range(rows)],
            "id": 100_000 + day * 1000 + np.arange(rows),
            "amount": random.normal(50, 10, rows).round(2),
            "shop": random.choice(["north", "south", "east"], rows),
            "y": (random.random(rows) < 0.3).astype(int),
        }
    )


def ids(*frames):
    return sorted(pd.concat(frames).id)


class Payments(Project):
    def __init__(self, folder, days=0, **keys):
        super().__init__(folder)
        self.declare(COLUMNS, **{"partition": DAILY} | keys)
        for day in range(1, days + 1):
            self.deliver(payments(day))

    def deliver(self, rows, name=None):
        return self.drop(name or f"{rows['at'].iloc[0][:10]}.csv", rows.to_csv(index=False).encode())

    def night(self, rows, name=None, **flags):
        self.deliver(rows, name)
        return self.ingest(**flags)

    def set_source(self, **keys):
        return self.declare(source=self.raw["source"] | keys)

    def rollback(self, version, *partitions):
        return api.rollback(f"data@{version}", api.Caller(self.location), partitions, by="ana").as_json()


def blocked(result):
    return result["partitions"]["blocked"]
