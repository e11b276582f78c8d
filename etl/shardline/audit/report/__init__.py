"""A release's HTML report, and Great Expectations' Data Docs."""
