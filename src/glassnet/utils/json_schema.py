"""The schema layer of all stored formats: conversion between typed values and JSON data, validated by msgspec.

A stored type is either a `TypedDict`, or a dataclass in which every field declares its `Key`. Renaming a field
therefore never changes a file. Readers ignore unknown keys at every level, and a key that is added to a format
needs a default that preserves the meaning of older files.
"""

import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, reduce
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from glassnet.utils.atomic_write import write_atomically
from glassnet.utils.installation import get_upgrade_instruction

T = TypeVar("T")

TAG_KEY = "$"
"""An object with this key encodes a value that JSON cannot represent."""
DECODING_ERRORS = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
"""The exceptions that corrupt data can cause while it is converted to objects."""
_MAX_MESSAGE_LENGTH = 400


@dataclass(frozen=True)
class Key:
    """The JSON key of a dataclass field, declared as `row_count: Annotated[int, Key("rows")]`."""

    name: str


def to_json(value: Any) -> Any:
    """Converts dataclasses to dicts, tuples to lists and NumPy scalars to Python scalars, recursively."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [to_json(element) for element in value]
    if is_dataclass(value):
        cls: type = type(value)
        return {key: to_json(getattr(value, name)) for name, key in _get_keys(cls).items()}
    if isinstance(value, Mapping):
        return {key: to_json(element) for key, element in value.items()}
    return value


def from_json(cls: type[T], data: Any, decode_hook: Callable[[type, Any], Any] | None = None) -> T:
    """Validates `data` against the type `cls` and converts it. A `ValueError` gives the path of an invalid value.

    `decode_hook(expected_type, value)` converts the values of classes that msgspec does not support.
    """
    import msgspec  # deferred, since the import takes 10 ms and only readers need it

    annotation: Any = cls
    schema = _build_schema(annotation)
    try:
        decoded = msgspec.convert(data, schema, dec_hook=decode_hook)
        result: T = decoded if schema == cls else msgspec.convert(decoded, cls, from_attributes=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    return result


@contextmanager
def locate_errors(path: str) -> Iterator[None]:
    """Prefixes the message of a validation error with the `path` of the data that is being decoded."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def format_decoding_error(error: Exception) -> str:
    message = f"the key {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
    return message[:_MAX_MESSAGE_LENGTH]


def encode_nonfinite(data: Any) -> Any:
    """Replaces NaN and infinities, which JSON lacks, with tagged objects such as {"$": "float", "value": "nan"}."""
    if isinstance(data, float):
        return data if math.isfinite(data) else {TAG_KEY: "float", "value": str(data)}
    if isinstance(data, list):
        return [encode_nonfinite(element) for element in data]
    if isinstance(data, dict):
        return {key: encode_nonfinite(element) for key, element in data.items()}
    return data


def decode_nonfinite(data: Any) -> Any:
    """The inverse of `encode_nonfinite`. It also accepts {"float": "nan"}, which release 0.1.0 wrote in recordings."""
    match data:
        case {"$": "float", "value": str(text)} | {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case dict():
            return {key: decode_nonfinite(element) for key, element in data.items()}
        case list():
            return [decode_nonfinite(element) for element in data]
    return data


@dataclass(frozen=True)
class JsonFormat:
    """A type of JSON file that holds an object, with the additional keys "format" and "version"."""

    name: str
    version: int
    """Incremented only when an older reader would misinterpret the file."""
    recovery_hint: str
    """Completes the error message "Restore it, or ..." for a corrupt file."""

    def write(self, path: Path, data: dict[str, Any], indent: int | None = None) -> None:
        document = {"format": f"glassnet-{self.name}", "version": self.version, **encode_nonfinite(data)}
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(document, indent=indent) + "\n", "ascii")

    def read(self, path: Path, decode: Callable[[dict[str, Any]], T]) -> T:
        """Returns `decode(document)`. Raises `ValueError` if the file is corrupt or has a newer version."""
        try:
            document = decode_nonfinite(json.loads(path.read_bytes()))
            header = from_json(_Header, document)
            if header.format_name != f"glassnet-{self.name}":
                raise ValueError(f"its format is {header.format_name!r}")
            if header.version <= self.version:
                return decode(document)
        except DECODING_ERRORS as error:
            raise ValueError(
                f"{path} is corrupt, or is not a {self.name} file: {format_decoding_error(error)}. "
                f"Restore it, or {self.recovery_hint}."
            ) from error
        raise ValueError(f"{path} was written by a newer release. {get_upgrade_instruction()}")


@dataclass(frozen=True)
class _Header:
    format_name: Annotated[str, Key("format")]
    version: Annotated[int, Key("version")]


@cache
def _get_field_types(cls: Any) -> dict[str, Any]:
    return get_type_hints(cls, include_extras=True)


@cache
def _get_keys(cls: Any) -> dict[str, str]:
    """Maps each field name of a dataclass to its JSON key."""
    hints, keys = _get_field_types(cls), {}
    for field in fields(cls):
        key = next((item for item in get_args(hints[field.name]) if isinstance(item, Key)), None)
        if key is None:
            raise TypeError(f"{cls.__name__}.{field.name} cannot be stored, because its annotation declares no Key.")
        keys[field.name] = key.name
    return keys


@cache
def _build_schema(annotation: Any) -> Any:
    """Replaces each dataclass in a type with an equivalent Struct, since msgspec renames only the fields of those."""
    import msgspec

    if isinstance(annotation, type) and is_dataclass(annotation):
        hints = _get_field_types(annotation)
        struct_fields = []
        for field in fields(annotation):
            default = field.default if field.default_factory is MISSING else field.default_factory()
            specification = (field.name, _build_schema(hints[field.name]))
            struct_fields.append(specification if default is MISSING else (*specification, default))
        return msgspec.defstruct(annotation.__name__, struct_fields, rename=_get_keys(annotation), kw_only=True)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_build_schema, arguments))
    if origin is Annotated:
        schema, constraints = _build_schema(arguments[0]), [item for item in arguments[1:] if not isinstance(item, Key)]
        return Annotated[schema, *constraints] if constraints else schema
    if origin in (tuple, list, Mapping):
        return origin[tuple(map(_build_schema, arguments))]
    return annotation
