"""Reads a release as tf.data. It needs TensorFlow and the dataset's folder, and nothing else."""

from shardline.reader import image
from shardline.reader.meter import InputMeter
from shardline.reader.release import Release, open_release

__all__ = ["InputMeter", "Release", "image", "open_release"]
