"""The model file: a tree of JSON values and arrays in one safetensors file, with a version and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fmkit.formats.files import PathLike, replacing

FORMAT_VERSION = 1


class ModelFileError(ValueError):
    pass


def write_model(path: PathLike, content: dict[str, Any]) -> None:
    tensors: dict[str, np.ndarray] = {}
    text = json.dumps({"format": FORMAT_VERSION, "content": _pack(content, "", tensors)})
    with replacing(path) as scratch:
        try:
            save_file(tensors, scratch, {"fmkit": text, "crc32": _checksum(text, tensors)})
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from None


def read_model(path: PathLike) -> dict[str, Any]:
    Path(path).open("rb").close()  # the usual errors for a missing file or a folder
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            text = metadata["fmkit"]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(text, tensors):
            raise ValueError("its checksum is wrong")
        header = json.loads(text)
        if header["format"] <= FORMAT_VERSION:
            return _unpack(header["content"], tensors)
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, error) from None
    raise ModelFileError(f"{path} has format {header['format']}, from a newer fmkit. Upgrade fmkit to open it.")


def damaged(path: PathLike, cause: Exception) -> ModelFileError:
    reason = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
    return ModelFileError(f"{path} is damaged or is not an fmkit model ({reason}). Copy or save it again.")


def _checksum(text: str, tensors: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _pack(value: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    """JSON for `value`. Numeric arrays move to `tensors`, named by their path; "$" keys mark what JSON lacks."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        if all(isinstance(key, str) and key.isidentifier() for key in value):
            return {key: _pack(item, f"{name}.{key}".lstrip("."), tensors) for key, item in value.items()}
        return {"$pairs": _pack([list(pair) for pair in value.items()], name, tensors)}
    if isinstance(value, list | tuple | range):
        items = [_pack(item, f"{name}.{number}", tensors) for number, item in enumerate(value)]
        return {"$tuple": items} if isinstance(value, tuple) else items
    if not hasattr(value, "__array__"):
        raise TypeError(f"Cannot save {name}: a model file holds numbers and text, not {type(value).__name__}.")
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        return {"$array": _pack(array.tolist(), name, tensors), "dtype": array.dtype.str}
    tensors[name] = np.ascontiguousarray(array)  # safetensors would silently scramble any other order
    return {"$tensor": name}


def _unpack(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "$tensor" in value:
        return tensors[value["$tensor"]]
    if "$array" in value:
        return np.array(value["$array"], value["dtype"])
    if "$tuple" in value:
        return tuple(_unpack(value["$tuple"], tensors))
    if "$pairs" in value:
        return dict(_unpack(value["$pairs"], tensors))
    return {key: _unpack(item, tensors) for key, item in value.items()}
