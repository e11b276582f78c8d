"""The columns of the benchmarks' table, for both sides."""

SCALED = ["month", "day", "dep_time", "sched_dep_time", "dep_delay", "sched_arr_time", "flight", "air_time", "distance"]
TOKENS = ["carrier", "tailnum", "origin", "dest"]
LABEL = "late"
