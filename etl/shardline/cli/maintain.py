"""The commands that look after a store."""

from shardline.cli.build import forget

COMMANDS = [forget]
