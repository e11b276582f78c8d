"""The ids of tokens that a vocabulary lacks. The graph gives them, and so does the rebuilding of an older shard."""

from typing import Any

import tensorflow as tf


def unseen_ids(texts: Any, reserved: int) -> Any:
    """One of the vocabulary's `reserved` ids for each text, other than the 0 of a null."""
    return 1 + tf.strings.to_hash_bucket_fast(texts, reserved - 1)
