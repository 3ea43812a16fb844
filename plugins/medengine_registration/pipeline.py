"""`medengine register`: find or load a transform, and carry an image, a mask and landmarks across."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

import medengine
from medengine import (
    Array,
    Case,
    CaseFailed,
    FileInput,
    Flag,
    Grid,
    Image,
    ImageInput,
    InputError,
    Missing,
    Pipeline,
    Registrar,
    Result,
    Slot,
    Transform,
    UsageError,
    io,
)
from medengine_registration.inputs import Landmarks, read_field, read_label_map, read_landmarks
from medengine_registration.match import judge, sparse

CALL = "register needs fixed= and moving=, or field= and something to carry across"
CARRIED = {"moving", "mask", "moving_mask", "fixed_landmarks", "moving_landmarks"}


class RegisterSettings(medengine.Settings):
    fill: float = Field(0, description="the warped image's value where the moving image has nothing")
    inverse: bool = Field(False, description="also write inverse_displacement.nii.gz, on the moving grid")


@dataclass
class Registered(Result):
    transform: Transform | None = field(default=None, repr=False)


class Register(Pipeline):
    """Aligns one scan with another, or applies a saved field."""

    name = "register"
    Settings = RegisterSettings
    inputs = {
        "fixed": ImageInput("the scan that stays in place", required=False),
        "moving": ImageInput("the scan to warp onto it", required=False),
        "fixed_mask": FileInput("the part of the fixed scan to match", read_label_map),
        "moving_mask": FileInput("the part of the moving scan to match", read_label_map),
        "mask": FileInput("labels of the moving scan to carry across [moving_mask]", read_label_map),
        "fixed_landmarks": FileInput("points to carry to the moving scan (CSV or .mrk.json)", read_landmarks),
        "moving_landmarks": FileInput("points to carry to the fixed scan", read_landmarks),
        "field": FileInput("an earlier displacement.nii.gz, to apply instead of registering", read_field),
    }
    slots = {"registration": Slot(Registrar, "deeds", ("fixed", "moving"), ("fixed_mask", "moving_mask"))}

    def demo(self) -> dict[str, Any]:
        raise UsageError(CALL)

    def run(self, case: Case) -> Result:
        given = case.inputs
        _check_call(given, case.settings)
        if "field" in given:
            transform = given["field"].transform.checked()
        else:
            masks = given.get("fixed_mask"), given.get("moving_mask")
            transform = case.register("registration", given["fixed"], given["moving"], *masks).checked()
        # Every warp reads floats, so they are made once.
        fixed, moving = given.get("fixed"), given.get("moving")
        moving = moving and replace(moving, array=np.ascontiguousarray(moving.array, np.float32))
        grid = fixed.grid if fixed else transform.grid
        hashes = {key: value.sha256 for key, value in given.items() if hasattr(value, "sha256")}
        result = Registered(
            flags=list(transform.flags), provenance={"file_sha256": hashes}, transform=transform
        )
        result.measurements = dict(transform.values)
        with case.timed("warping"):
            _carry_images(case, moving, transform, grid, result)
            _carry_landmarks(given, transform, grid, result)
        if fixed and moving:
            values, flags = judge(transform, fixed, moving, given.get("fixed_mask"))
            result.measurements |= values
            result.flags += [flag for flag in flags if flag.code not in {own.code for own in transform.flags}]
        write = partial(io.write_transform, threads=case.runtime.threads)
        if "field" not in given:
            result.files["displacement.nii.gz"] = partial(write, transform, grid)
        if case.settings.inverse:
            back = _inverse(transform, given["moving"].grid)
            result.files["inverse_displacement.nii.gz"] = partial(write, back, given["moving"].grid)
        result.report = partial(_sections, transform, grid, fixed, moving)
        return result


def _check_call(given: dict[str, Any], settings: RegisterSettings) -> None:
    if not (given.keys() & CARRIED if "field" in given else given.keys() >= {"fixed", "moving"}):
        raise UsageError(CALL)
    if settings.inverse and "moving" not in given:
        raise UsageError("inverse=true needs moving=, whose grid the inverse is written on")
    for mask, scan in (("fixed_mask", "fixed"), ("moving_mask", "moving"), ("mask", "moving")):
        if given.keys() >= {mask, scan} and not given[mask].grid.overlaps(given[scan].grid):
            extents = given[mask].grid.describe_extent(), given[scan].grid.describe_extent()
            raise InputError(
                f"{given[mask].source.name}: the mask ({extents[0]}) does not "
                f"overlap the {scan} scan ({extents[1]})"
            )
    if given.keys() >= {"field", "fixed"}:
        saved, fixed = given["field"], given["fixed"]
        if not saved.transform.grid.contains(fixed.grid.corners_mm).all():
            raise InputError(
                f"{saved.name}: the field ({saved.transform.grid.describe_extent()}) does not cover "
                f"{fixed.source.name} ({fixed.grid.describe_extent()})"
            )


def _carry_images(case: Case, moving: Image | None, transform: Transform, grid: Grid, result: Result) -> None:
    threads = case.runtime.threads
    if moving:
        warped = result.images["warped"] = transform.warp(moving, grid, fill=np.nan, threads=threads)
        if (outside := np.isnan(warped.array)).all():
            raise CaseFailed("nothing_in_common", "the transform leads to no part of the moving scan")
        warped.array[outside] = case.settings.fill
        result.measurements["covered_percent"] = 100 * (1 - np.count_nonzero(outside) / outside.size)
    if mask := case.inputs.get("mask") or case.inputs.get("moving_mask"):
        result.images["mask"] = transform.warp(mask, grid, threads=threads)
        if mask.array.any() and not result.images["mask"].array.any():
            result.flags.append(Flag("mask_lost", "no part of the mask lands within the fixed scan"))


def _carry_landmarks(given: dict[str, Any], transform: Transform, grid: Grid, result: Result) -> None:
    """The field is known only on the fixed grid, so a point that starts or ends beyond it has no answer."""
    ours: Landmarks | None = given.get("fixed_landmarks")
    theirs: Landmarks | None = given.get("moving_landmarks")
    if theirs:
        found = transform.to_fixed(theirs.points_mm)
        found[~grid.contains(found)] = np.nan
        _add_table("moving_landmarks_in_fixed", theirs, found, result)
    if not ours:
        return
    moved = np.where(grid.contains(ours.points_mm)[:, None], transform.to_moving(ours.points_mm), np.nan)
    _add_table("fixed_landmarks_in_moving", ours, moved, result)
    if not theirs:
        return
    for when, points in (("before", ours.points_mm), ("after", moved)):
        if len(moved) != len(theirs.points_mm) or np.isnan(moved).any():
            error: Any = Missing("the two lists differ in length, or a point lies outside the fixed scan")
        else:
            error = np.linalg.norm(points - theirs.points_mm, axis=1).mean()
        result.measurements[f"landmark_error_{when}_mm"] = error


def _add_table(name: str, landmarks: Landmarks, points: Array, result: Result) -> None:
    columns = {f"{axis}_lps_mm": values.round(3) for axis, values in zip("xyz", points.T, strict=True)}
    result.tables[name] = {**landmarks.columns, **columns}
    if lost := int(np.isnan(points).any(axis=1).sum()):
        message = (
            f"{lost} of {len(points)} points have no place within the fixed scan and are empty in {name}.csv"
        )
        result.flags.append(Flag("landmarks_outside", message))


def _inverse(transform: Transform, grid: Grid) -> Transform:
    low, high = grid.bounds_mm
    coarse = Grid.covering(low, high, grid[sparse(grid)].spacing_mm.min())
    try:
        return transform.inverse or transform.inverted(coarse)
    except ValueError as error:
        raise CaseFailed("no_inverse", str(error)) from error


def _sections(*what: Any) -> Iterable[Any]:
    from medengine_registration.page import sections

    return sections(*what)
