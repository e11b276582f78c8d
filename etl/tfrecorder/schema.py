"""The schema as TFRecorder 1.x has it: a dict of these types."""

from tfrecorder import types

SplitKeyType = split_key = types.SplitKey
ImageUriType = image_uri = types.ImageUri
IntegerInputType = integer_input = types.IntegerInput
FloatInputType = float_input = types.FloatInput
CategoricalInputType = categorical_input = types.CategoricalInput
IntegerLabelType = integer_label = types.IntegerLabel
StringLabelType = string_label = types.StringLabel

image_csv_schema = {"split": SplitKeyType, "image_uri": ImageUriType, "label": StringLabelType}
