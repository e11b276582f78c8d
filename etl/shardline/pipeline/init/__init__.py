"""`init`: drafts a spec and a suite from a sample of the data."""

from shardline.pipeline.init.draft import init

__all__ = ["init"]
