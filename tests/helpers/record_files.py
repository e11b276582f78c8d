"""Writes TFRecord and OFRecord files byte by byte, with no code of Shardline's, TensorFlow's or OneFlow's.

A row is a dict of features. A feature is a value, a list of values, or a pair of its kind and its values.
"""

import struct

import google_crc32c

KINDS = ("tfrecord", "ofrecord")
_NUMBERS = {
    "tfrecord": {"bytes": 1, "float": 2, "int64": 3},
    "ofrecord": {"bytes": 1, "float": 2, "double": 3, "int32": 4, "int64": 5},
}


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def message(kind, row, packed=True):
    entries = (field(1, name.encode()) + field(2, _feature(kind, value, packed)) for name, value in row.items())
    features = b"".join(field(1, entry) for entry in entries)
    return field(1, features) if kind == "tfrecord" else features


def framed(kind, data):
    length = struct.pack("<Q", len(data))
    return length + checksum(length) + data + checksum(data) if kind == "tfrecord" else length + data


def record_file(kind, rows):
    """A row that is bytes is written as it is."""
    return b"".join(framed(kind, row if isinstance(row, bytes) else message(kind, row)) for row in rows)


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _feature(kind, value, packed):
    if value is None:
        return b""
    if not isinstance(value, tuple):
        values = value if isinstance(value, list) else [value]
        value = {int: "int64", float: "float"}.get(type(values[0]), "bytes"), values
    element, values = value
    if element == "bytes":
        content = b"".join(field(1, one.encode() if isinstance(one, str) else one) for one in values)
    else:
        tag, code = {"float": (b"\x0d", "<f"), "double": (b"\x09", "<d")}.get(element, (b"\x08", None))
        numbers = [struct.pack(code, one) if code else varint(one) for one in values]
        content = field(1, b"".join(numbers)) if packed and numbers else b"".join(tag + one for one in numbers)
    return field(_NUMBERS[kind][element], content)
