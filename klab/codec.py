"""Dataclasses to and from strict JSON values."""

import dataclasses
import enum
import math
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    # JSON has no infinity or NaN, so they travel as the words that float() reads back.
    if isinstance(value, Path) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def decode(kind: type[T], value: Any) -> T:
    """Rebuilds a `kind`. Fields that it does not know are ignored, and missing ones take their defaults."""
    return typing.cast(T, _decode(kind, value))


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        present = [option for option in arguments if option is not type(None)]
        return value if value is None or len(present) > 1 else _decode(present[0], value)
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item) for item in value)
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = _hints(kind)
        return kind(**{name: _decode(hints[name], item) for name, item in value.items() if name in hints})
    if kind in (float, Path) or isinstance(kind, enum.EnumType):
        return kind(value)
    return value


_hints = cache(typing.get_type_hints)
