from shardline.errors import UsageError


class BadCall(UsageError, AttributeError):
    """TFRecorder raises AttributeError for a bad call, and programs catch that."""
