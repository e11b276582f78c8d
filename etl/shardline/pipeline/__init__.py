"""Ingest, plan and publish: the only place that joins the parts."""
