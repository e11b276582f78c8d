"""A project whose trips look up their planes and their weather, and an oracle of joins in plain Python."""

from shardline.ingest.extract import history
from tests.helpers.project import AT_AND_ID, DAILY

PLANES = {"source": {"kind": "csv", "path": "drops/planes/*.csv"}, "match": ["plane"], "on_change": "rewrite"}
WEATHER = {
    "source": {"kind": "csv", "path": "drops/weather/*.csv"},
    "match": ["city"],
    "as_of": {"column": "seen", "within": "3h"},
}
SEATS = {"type": "int", "lookup": "planes", "fill": -1}
WIND = {"type": "float", "lookup": "weather"}
KEY = {"type": "string", "role": "ignore"}


class Trips:
    """Trip 11 is on day 1 at 01:00, and trip 12 at 12:00, in plane P1. So for each day."""

    def __init__(self, project, days=(1, 2, 3), planes=None, weather=None):
        self.project = project
        self.lookups = {"planes": PLANES | (planes or {}), "weather": WEATHER | (weather or {})}
        self.declare()
        self.planes(*(f"P{day},{100 + day}" for day in range(1, 10)))
        for day in days:
            self.trips(day)
            self.weather(day)

    def declare(self, columns=None, **keys):
        declared = AT_AND_ID | {"plane": KEY, "city": KEY, "seats": SEATS, "wind": WIND} | (columns or {})
        return self.project.declare(declared, **{"partition": DAILY, "lookups": self.lookups} | keys)

    def trips(self, day):
        rows = (f"2024-01-{day:02d}T{hour},{day}{n},P{day},Bern" for n, hour in ((1, "01:00"), (2, "12:00")))
        return self.project.drop(f"{day}.csv", "at,id,plane,city", *rows)

    def planes(self, *rows, name="all.csv"):
        return self.project.drop(f"planes/{name}", "plane,seats", *rows)

    def weather(self, day, add=0):
        """The wind is a hundred times the day, plus the hour: 11 or 23."""
        return self.project.drop(f"weather/{day}.csv", "city,seen,wind", *weather_rows(day, add))

    def values(self, column):
        return dict(self.project.releasable("id", column))


def weather_rows(day, add=0):
    return [f"Bern,2024-01-{day:02d}T{hour}:00,{100 * day + hour + add}" for hour in (11, 23)]


def seen_by(time, rows, *, delay=0, within=None, last=1, repeats=False):
    """Of (time, value) pairs of one key, the newest values that a row at `time` may see, oldest first."""
    latest = time - delay
    visible = [
        value
        for at, value in sorted(rows if repeats else set(rows))
        if at <= latest and (within is None or at >= latest - within)
    ]
    return visible[-last:]


def read_at(monkeypatch, moment):
    """Has the next changes of a lookup read at a time such as 2024-01-02T02:00."""
    monkeypatch.setattr(history, "timestamp", lambda: f"{moment}:00.000000Z")
