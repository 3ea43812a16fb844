"""Labelled cases from a case list or from a Decathlon or nnU-Net folder."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from medengine import io
from medengine.errors import InputError
from medengine.io.files import existing, listed, read_text, reading
from medengine.io.structures import plain_name
from medengine.io.volume import volume_stem, volume_suffix

if TYPE_CHECKING:
    from medengine.io import Structures
    from medengine.learning.recipe import Recipe

MAX_RATERS = 9
SPLITS = {
    **dict.fromkeys(("", "train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Example:
    case: str
    paths: Mapping[str, Path]
    """By column."""
    values: Mapping[str, str] = field(default_factory=dict)
    """The other columns, such as `split` and `patient`."""
    codes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """By label column, the structure of each voxel value, where a layout tells. Others are background."""

    @property
    def split(self) -> str:
        return SPLITS[self.values.get("split", "").casefold()]

    def raters(self, column: str) -> list[Path]:
        return [self.paths[name] for name in rater_columns(column) if name in self.paths]


def rater_columns(column: str) -> list[str]:
    return [column, *(f"{column}_{rater}" for rater in range(1, MAX_RATERS + 1))]


def find_examples(cases: Path, recipe: Recipe) -> list[Example]:
    source = existing(cases)
    if source.is_dir() and (own := recipe.find_examples(source)) is not None:
        examples = list(own)
    elif (source / "dataset.json").is_file():
        examples = read_dataset(source, recipe)
    elif source.is_dir() and not (source / "cases.csv").is_file():
        raise InputError(f"{cases}: holds neither a cases.csv nor the dataset.json of Decathlon or nnU-Net")
    else:
        columns = [*recipe.inputs, *(name for column in recipe.labels for name in rater_columns(column))]
        rows = io.read_case_list(source / "cases.csv" if source.is_dir() else source, columns)
        examples = [Example(row.case, row.paths, row.values) for row in rows]
    if not examples:
        raise InputError(f"{cases}: holds no labelled cases")
    for example in examples:
        if (split := example.values.get("split", "")).casefold() not in SPLITS:
            raise InputError(f"{cases}: case {example.case} has split {split!r}; use train, val or test")
    return examples


def check_files(examples: Sequence[Example], recipe: Recipe, *, need_labels: bool = True) -> None:
    """Refuse all cases that lack a file at once, before any is read."""
    faults = []
    for example in examples:
        lacking = [key for key, kind in recipe.inputs.items() if kind.required and key not in example.paths]
        if need_labels:
            lacking += [
                key for key, kind in recipe.labels.items() if kind.required and not example.raters(key)
            ]
        faults += [f"case {example.case}: its {key} column is empty or missing" for key in lacking]
        absent = [path for path in example.paths.values() if not path.exists()]
        faults += [f"case {example.case}: {path}: no such file or folder" for path in absent]
    if faults:
        raise InputError(listed(faults, "; "))


def read_dataset(folder: Path, recipe: Recipe) -> list[Example]:
    """The cases in `imagesTr` and `labelsTr`. Channels go by their names, or else in the inputs' order."""
    column, declared = next(iter(recipe.labels.items()))
    description = folder / "dataset.json"
    with reading(description, "a Decathlon or nnU-Net description"):
        stated = json.loads(read_text(description))
        codes = structure_codes(stated["labels"], declared.structures, description)
        channels = stated.get("channel_names") or stated["modality"]
        named = {str(name).casefold(): int(number) for number, name in channels.items()}
    order = dict(zip(recipe.inputs, range(len(channels)), strict=False))
    numbers = {key: named[key] for key in recipe.inputs if key in named} or order
    images = _volumes(folder / "imagesTr")
    examples = []
    for case, path in _volumes(folder / "labelsTr").items():
        found = {key: images.get(f"{case}_{number:04}") for key, number in numbers.items()}
        paths = {key: file for key, file in found.items() if file}
        if not paths and case not in images:
            raise InputError(f"{path}: has no image in {folder / 'imagesTr'}")
        paths = paths or {next(iter(recipe.inputs)): images[case]}
        examples.append(Example(case, {**paths, column: path}, codes={column: codes}))
    return examples


def _volumes(folder: Path) -> dict[str, Path]:
    """By name without suffix. The Decathlon's archives hold hidden copies, which are no images."""
    files = [file for file in sorted(existing(folder).glob("[!.]*")) if volume_suffix(file)]
    return {volume_stem(file): file.absolute() for file in files}


def structure_codes(
    labels: Mapping[str, object], structures: Structures, description: Path
) -> dict[int, str]:
    """Which value is which structure. `labels` maps values to names, or names to one value or several."""
    pairs = [(str(value), key) if key.isdecimal() else (key, value) for key, value in labels.items()]
    known = {
        plain_name(alias): name for name, aliases in structures.names.items() for alias in (name, *aliases)
    }
    values = [
        (plain_name(name), int(str(value)))
        for name, region in pairs
        for value in (region if isinstance(region, list) else [region])
    ]
    codes = {value: known[name] for name, value in values if name in known}
    if structures.main not in codes.values():
        names = listed([name for name, _ in pairs])
        raise InputError(f"{description}: none of its labels ({names}) is named {structures.main}")
    return codes
