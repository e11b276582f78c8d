"""A warehouse for a test to fill."""

import sqlalchemy as sa


class House:
    """A database with the table `events`, and a project that reads it by the day."""

    def __init__(self, project, url):
        self.project, self.url = project, url
        self.execute('CREATE TABLE events (id bigint, "at" timestamp, extra text)')
        self.declare()

    def execute(self, *statements):
        engine = sa.create_engine(self.url, poolclass=sa.NullPool)
        with engine.begin() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))

    def add(self, **days):
        """Each keyword such as d3=[7, 8] puts ids at noon of that day of January."""
        rows = (f"({n}, '2024-01-{int(day[1:]):02d} 12:00:00')" for day, ids in days.items() for n in ids)
        self.execute(f'INSERT INTO events (id, "at") VALUES {", ".join(rows)}')

    def declare(self, columns=None, partition=None, **source):
        relation = {} if "query" in source else {"table": "events"}
        self.project.declare(
            {"id": "int", "at": {"type": "timestamp", "role": "ignore"}} | (columns or {}),
            source={"kind": "sql", "url": self.url} | relation | source,
            partition={"column": "at", "start": "2024-01-01"} | (partition or {}),
        )
