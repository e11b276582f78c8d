"""TFRecord and OFRecord files. Arrow and protobuf are imported only once there is a file to read."""

from shardline.sources.records.files import OfRecordFiles, TfRecordFiles
from shardline.sources.records.framing import record_kind

__all__ = ["OfRecordFiles", "TfRecordFiles", "record_kind"]
