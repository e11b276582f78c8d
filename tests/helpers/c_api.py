"""Runs an export as TensorFlow Serving does: loaded by the C++ loader, in a process that never imports TensorFlow.

Requests are in the form of its REST interface, so that those of the manual can be run.
"""

import base64
import ctypes
import importlib.util
import pickle
import subprocess
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

_DTYPES = {1: np.float32, 2: np.float64, 7: object, 9: np.int64}
_STRING_BYTES = 24  # of a TF_TString


def predict(folder, *requests):
    """For each request, its outputs by name, or the message of its error."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    [graph] = SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes()).meta_graphs
    calls = []
    for request in requests:
        signature = graph.signature_def[request.get("signature_name", "serving_default")]
        columns = request.get("inputs") or _by_column(request["instances"], list(signature.inputs))
        assert set(columns) == set(signature.inputs)
        feeds = [(i.name, i.dtype, np.array(_bytes(columns[n]), _DTYPES[i.dtype])) for n, i in signature.inputs.items()]
        calls.append((feeds, {name: output.name for name, output in signature.outputs.items()}))
    result = subprocess.run([sys.executable, __file__, folder], input=pickle.dumps(calls), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return pickle.loads(result.stdout)


def examples_request(rows):
    """A request for `serving_examples`. A value that is None is left out."""
    import tensorflow as tf

    instances = []
    for row in rows:
        example = tf.train.Example()
        for name, value in row.items():
            if value is None:
                continue
            values, feature = _bytes(value if isinstance(value, list) else [value]), example.features.feature[name]
            kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0]) if values else bytes]
            getattr(feature, kind).SetInParent()
            getattr(feature, kind).value.extend(values)
        instances.append({"b64": base64.b64encode(example.SerializeToString()).decode()})
    return {"signature_name": "serving_examples", "instances": instances}


def _by_column(instances, names):
    if len(names) == 1 and not (isinstance(instances[0], dict) and names[0] in instances[0]):
        return {names[0]: instances}
    return {name: [instance[name] for instance in instances] for name in instances[0]}


def _bytes(value):
    if isinstance(value, list):
        return [_bytes(member) for member in value]
    if isinstance(value, dict):
        return base64.b64decode(value["b64"])
    return value.encode() if isinstance(value, str) else value


class _Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


class _Session:
    def __init__(self, folder):
        package = Path(importlib.util.find_spec("tensorflow").origin).parent
        ctypes.CDLL(package / "libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
        self._library = ctypes.CDLL(package / "libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)
        self._status, self._graph = self._call("NewStatus"), self._call("NewGraph")
        options, tags = self._call("NewSessionOptions"), (c_char_p * 1)(b"serve")
        arguments = (options, None, folder.encode(), tags, 1, self._graph, None, self._status)
        self._session = self._call("LoadSessionFromSavedModel", *arguments)
        assert not self._error(), self._error()

    def run(self, feeds, fetches):
        inputs = (_Output * len(feeds))(*(self._output(name) for name, _, _ in feeds))
        values = (c_void_p * len(feeds))(*(self._tensor(dtype, array) for _, dtype, array in feeds))
        outputs = (_Output * len(fetches))(*map(self._output, fetches.values()))
        results = (c_void_p * len(fetches))()
        arguments = (None, inputs, values, len(feeds), outputs, results, len(fetches), None, 0, None, self._status)
        self._call("SessionRun", self._session, *arguments)
        return self._error() or dict(zip(fetches, (self._array(c_void_p(result)) for result in results), strict=True))

    def _call(self, name, *arguments, returns=c_void_p):
        function = getattr(self._library, f"TF_{name}")
        function.restype = returns
        result = function(*arguments)
        return c_void_p(result) if returns is c_void_p else result

    def _error(self):
        return self._call("Message", self._status, returns=c_char_p).decode()

    def _output(self, name):
        operation, _, index = name.partition(":")
        return _Output(self._call("GraphOperationByName", self._graph, operation.encode()), int(index))

    def _tensor(self, dtype, array):
        size = array.size * _STRING_BYTES if array.dtype == object else array.nbytes
        tensor = self._call("AllocateTensor", dtype, (c_int64 * array.ndim)(*array.shape), array.ndim, c_size_t(size))
        data = self._call("TensorData", tensor)
        if array.dtype != object:
            ctypes.memmove(data, array.tobytes(), size)
            return tensor
        for index, text in enumerate(array.flat):
            place = c_void_p(data.value + index * _STRING_BYTES)
            self._call("StringInit", place)
            self._call("StringCopy", place, text, c_size_t(len(text)))
        return tensor

    def _array(self, tensor):
        rank = self._call("NumDims", tensor, returns=c_int)
        shape = [self._call("Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
        data = ctypes.string_at(
            self._call("TensorData", tensor), self._call("TensorByteSize", tensor, returns=c_size_t)
        )
        if (dtype := _DTYPES[self._call("TensorType", tensor, returns=c_int)]) is not object:
            return np.frombuffer(data, dtype).reshape(shape)
        first = self._call("TensorData", tensor).value
        places = [c_void_p(first + start) for start in range(0, len(data), _STRING_BYTES)]
        sizes = [self._call("StringGetSize", place, returns=c_size_t) for place in places]
        texts = map(ctypes.string_at, (self._call("StringGetDataPointer", place) for place in places), sizes)
        return np.array(list(texts), object).reshape(shape)


if __name__ == "__main__":
    session = _Session(sys.argv[1])
    sys.stdout.buffer.write(pickle.dumps([session.run(*call) for call in pickle.load(sys.stdin.buffer)]))
