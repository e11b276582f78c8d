"""`init`: drafts a spec and a suite from a sample of the data."""
