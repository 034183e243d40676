"""How a setting is declared and checked."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import field, fields
from datetime import date
from difflib import get_close_matches
from numbers import Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, TypeVar, Union, get_args, get_origin

from nfs_lightning.errors import InputError

Value = TypeVar("Value")
WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", NoneType: "None"}
STAND_INS: dict[type, Any] = {float: Real, str: str | PathLike | Real | date}
"""What else may be given for a type: a column can be named 2020."""


def option(default: Value, description: str) -> Value:
    """Declare a dataclass field whose description becomes its flag's help."""
    return field(default=default, metadata={"help": description})


def require(condition: object, message: str) -> None:
    """Raise an InputError with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, if one of the `known` names is near."""
    spellings = {each.casefold(): each for each in known}
    nearest = get_close_matches(name.casefold(), spellings, n=1)
    return "".join(f" Did you mean {spellings[near]!r}?" for near in nearest)


class Settings:
    """Base of the frozen settings dataclasses, whose fields hold plain Python values of their annotated types.

    Subclasses add their range checks to `__post_init__`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            try:
                object.__setattr__(self, declared.name, _as_type(value, declared.type))
            except TypeError:
                shown = " ".join(repr(value).split())
                raise InputError(f"{declared.name} must be {_in_words(declared.type)}, not {shown:.80}.") from None

    def require_whole(self, unless: object = ..., **least: int) -> None:
        """Check that each named setting is a whole number of at least the given size, or else is `unless`."""
        for name, bound in least.items():
            value = getattr(self, name)
            require(value == unless or value >= bound, f"{name} must be at least {bound}, not {value}.")

    def require_fraction(self, *names: str) -> None:
        """Check that each named setting, or each of its values, lies strictly between 0 and 1."""
        for name in names:
            for value in _as_type(getattr(self, name), tuple[float, ...]):
                require(0 < value < 1, f"{name} must lie between 0 and 1, not {value:g}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build from a caller's keyword arguments, suggesting the near name for an unknown one."""
        known = [declared.name for declared in fields(cls)]
        for name in keywords.keys() - known:
            raise InputError(f"Unknown setting {name!r}.{did_you_mean(name, known)}")
        return cls(**keywords)


def _as_type(value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or a TypeError. For a tuple, any collection will do, as will one bare value or None."""
    origin, parts = get_origin(kind), get_args(kind)
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy, pandas and PyTorch
    if origin in (Union, UnionType):
        for part in parts:
            with suppress(TypeError):
                return _as_type(value, part)
    elif origin is Literal:
        if value in parts:
            return parts[parts.index(value)]
    elif origin is tuple:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(_as_type(each, parts[0]) for each in (value if several else () if value is None else [value]))
    elif isinstance(value, STAND_INS.get(kind, origin or kind)) and not (kind in (int, float) and type(value) is bool):
        return kind(value) if kind in STAND_INS else value
    raise TypeError


def _in_words(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return ", or ".join(dict.fromkeys(map(_in_words, parts)))
    if origin is Literal:
        return ("one of " if len(parts) > 1 else "") + ", ".join(map(repr, parts))
    if origin is tuple:
        return "a list of " + ("names" if parts[0] is str else "numbers")
    return WORDS.get(kind) or f"a {kind.__name__}"
