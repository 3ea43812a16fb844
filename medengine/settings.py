"""Typed settings. `key=value`, YAML, Python keywords and help text all come from one class."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from medengine.errors import UsageError


class Settings(BaseModel):
    """Base of all settings. Give each field a default and a `description`. Nested ones get dotted keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @classmethod
    def describe(cls, prefix: str = "") -> dict[str, str]:
        """Each dotted key with its help text."""
        lines: dict[str, str] = {}
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                lines |= field.annotation.describe(f"{prefix}{name}.")
                continue
            silent = field.is_required() or field.default in (None, ()) or field.default_factory
            lines[prefix + name] = (field.description or "") + ("" if silent else f" [{field.default}]")
        return lines


AnySettings = TypeVar("AnySettings", bound=Settings)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = [other for other in names if other.endswith(f".{name}")]
    nearest = nearest or difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"known: {', '.join(names) or 'none'}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def check_keys(values: Mapping[str, Any], known: Iterable[str]) -> None:
    """Refuse a key that does not exist, or that has no value."""
    names = set(known)
    for key, value in values.items():
        if key not in names:
            raise unknown("setting", key, names)
        if isinstance(value, str) and not value.strip():
            raise UsageError(f"{key}= has no value")


def pick(model: type[AnySettings], values: Mapping[str, Any], prefix: str = "") -> AnySettings:
    """Validate those of the dotted `values` that belong to `model`."""
    nested: dict[str, Any] = {}
    for key in model.describe(prefix).keys() & values.keys():
        *parents, leaf = key.removeprefix(prefix).split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[leaf] = values[key]
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(part for part in first["loc"] if isinstance(part, str))
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            raise UsageError(f"{key}= is required") from None
        given = f"{key}={values[key]}: " if key in values else f"{key.rstrip('.')}: " if key else ""
        raise UsageError(f"{given}{cause[0].lower()}{cause[1:]}") from None


def with_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted settings: those of the `config=` file, overridden by the others. None means not given."""
    given = flatten(values)
    if (path := given.pop("config", None)) is not None:
        from medengine.io import read_config

        given = flatten(read_config(path)) | {key: value for key, value in given.items() if value is not None}
    return {key: value for key, value in given.items() if value is not None}
