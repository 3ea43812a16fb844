"""The parts of a MONAI bundle's configuration that inference needs, checked to be data and not a program."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from medengine.errors import InputError

PACKAGES = ("monai.networks.nets.", "monai.transforms.", "monai.inferers.")
# These would download, run a given function, or read or write files.
FORBIDDEN = re.compile(r"Lambd|Torch|CuCIM|Save|Load|Write|Stats|Adaptor")
# The engine has read the scan already.
READERS = ("LoadImaged", "LoadImageD", "LoadImageDict", "EnsureChannelFirstd", "EnsureChannelFirstD")
ARITHMETIC = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.IfExp, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.operator, ast.boolop, ast.unaryop, ast.cmpop),
)
REFERENCE = re.compile(r"@(\w+)(?:(?:::|#)\w+)*")


def vetted(config: Mapping[str, Any], roots: list[str], source: Path) -> dict[str, Any]:
    """`roots` and all that they refer to, with the readers taken out and the device set to the CPU."""
    given, kept, waiting = {**config, "device": "cpu"}, dict[str, Any](), list(roots)
    while waiting:
        if (key := waiting.pop()) in kept:
            continue
        if key not in given:
            raise InputError(f"{source}: does not define {key}")
        kept[key] = _adapted(given[key])
        waiting += _references(kept[key], source)
    return kept


def _adapted(item: Any) -> Any:
    if isinstance(item, dict):
        own = {key: value for key, value in item.items() if key != "sw_device"}
        return {key: "cpu" if key == "device" else _adapted(value) for key, value in own.items()}
    if isinstance(item, list):
        targets = [str(part.get("_target_")) if isinstance(part, dict) else "" for part in item]
        pairs = zip(item, targets, strict=True)
        return [_adapted(part) for part, target in pairs if target.rpartition(".")[2] not in READERS]
    return item


def _references(item: Any, source: Path) -> Iterator[str]:
    if isinstance(item, dict) and "_target_" in item:
        _check_component(item, source)
    if isinstance(item, dict | list):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _references(part, source)
    elif isinstance(item, str) and item.startswith(("$", "@", "%")):
        if not _is_arithmetic(REFERENCE.sub("0", item.removeprefix("$"))):
            raise InputError(f"{source}: {item[:60]!r} is code, which a model may not run; write its value")
        yield from REFERENCE.findall(item)


def _is_arithmetic(text: str) -> bool:
    try:
        return all(isinstance(node, ARITHMETIC) for node in ast.walk(ast.parse(text.strip(), mode="eval")))
    except SyntaxError:
        return False


def _check_component(item: Mapping[str, Any], source: Path) -> None:
    from monai.bundle import ConfigComponent

    target = str(item["_target_"])
    path = str(ConfigComponent({"_target_": target}).resolve_module_name())
    name = path.rpartition(".")[2]
    plain_class = (
        re.fullmatch(r"[a-z][a-z0-9_.]*\.[A-Z]\w*", path) and item.get("_mode_", "default") == "default"
    )
    if not (plain_class and path.startswith(PACKAGES)) or FORBIDDEN.search(name):
        raise InputError(f"{source}: uses {target}; only MONAI's networks, transforms and inferers are run")
    if any(value for key, value in item.items() if "pretrain" in key):
        raise InputError(f"{source}: {target} would download weights; set its pretrained to false")
