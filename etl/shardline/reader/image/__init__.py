"""Steps that turn stored images into a model's input. Give a list of them to the reader as `images`.

Random steps are seeded by the reader's seed, the epoch and the record's place in it, so a resumed job repeats them.
`transform` and `export` take them in their fixed form. A release's boxes follow every step.
"""

from shardline.reader.image.steps import apply, channels_first, decode, mirror, normalize, resize

__all__ = ["apply", "channels_first", "decode", "mirror", "normalize", "resize"]
