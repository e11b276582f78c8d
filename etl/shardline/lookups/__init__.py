"""Joins other tables to a partition's rows. `state` needs no Arrow, so that an idle run can use it."""
