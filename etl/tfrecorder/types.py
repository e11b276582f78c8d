"""The types of a schema's columns."""

from enum import Enum


class Type(Enum):
    SplitKey = "SplitKey"
    ImageUri = "ImageUri"
    IntegerInput = "IntegerInput"
    FloatInput = "FloatInput"
    CategoricalInput = "CategoricalInput"
    StringInput = "StringInput"
    IntegerLabel = "IntegerLabel"
    StringLabel = "StringLabel"


SplitKey = Type.SplitKey
ImageUri = Type.ImageUri
IntegerInput = Type.IntegerInput
FloatInput = Type.FloatInput
CategoricalInput = Type.CategoricalInput
StringInput = Type.StringInput
IntegerLabel = Type.IntegerLabel
StringLabel = Type.StringLabel
