"""How a setting is declared and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import field, fields
from difflib import get_close_matches
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from nfs_lightning.errors import InputError

Value = TypeVar("Value")


def option(default: Value, description: str) -> Value:
    """Declare a dataclass field whose description becomes its flag's help."""
    return field(default=default, metadata={"help": description})


def require(condition: object, message: str) -> None:
    """Raise an InputError with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, if one of the `known` names is near."""
    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, list(known), n=1))


class Settings:
    """Base of the frozen settings dataclasses. Subclasses add their range checks to `__post_init__`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for declared in fields(self):
            if get_origin(declared.type) is Literal:
                value, choices = getattr(self, declared.name), get_args(declared.type)
                require(value in choices, f"{declared.name} must be one of {', '.join(choices)}, not {value!r}.")

    def require_whole(self, unless: object = ..., **least: int) -> None:
        """Check that each named setting is a whole number of at least the given size, or else is `unless`."""
        for name, bound in least.items():
            value = getattr(self, name)
            valid = value == unless or (isinstance(value, Integral) and int(value) >= bound)
            require(valid, f"{name} must be a whole number of at least {bound}, not {value!r}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build from a caller's keyword arguments, suggesting the near name for an unknown one."""
        known = [declared.name for declared in fields(cls)]
        for name in keywords.keys() - known:
            raise InputError(f"Unknown setting {name!r}.{did_you_mean(name, known)}")
        return cls(**keywords)
