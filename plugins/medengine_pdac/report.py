"""The report's table and pictures: both phases, aligned, and where the members disagree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from markupsafe import Markup

from medengine import Array, Grid, Image, Labels, Segmentation, learning, ops, report
from medengine_pdac.names import LABELS
from medengine_pdac.preprocessing import HIGH_HU, LOW_HU
from medengine_pdac.verdict import gland_ml

PLANES = {name: report.VIEWS[name] for name in ("axial", "coronal")}
CAPTIONS = {"venous": "venous", "arterial": "arterial, as scanned", "aligned": "arterial, aligned"}
PIXELS = 320
MOST_TUMOURS = 3
TUMOUR_DISPUTED, OTHER_DISPUTED = (255, 40, 220), (70, 120, 255)
KEY = "Outlines: pancreas yellow, duct blue, tumour red. They are those of the venous phase in every picture."
DISPUTE_KEY = (
    " The members disagree about a tumour in the magenta areas, and about the rest in the blue ones."
)


def summary(measurements: Mapping[str, Any], truth: Labels | None) -> dict[str, list[Any]]:
    """The main values, with the true ones beside them for a generated case."""
    values = _rows(measurements)
    table = {"measurement": list(values), "value": list(values.values())}
    if truth is None:
        return table
    lesions = [piece.lesion("tumour", None) for piece in ops.components(truth.select("tumour"))]
    true = _rows({"positive": bool(lesions), "volume_ml": gland_ml(truth), "lesions": lesions})
    return table | {"true": ["" if true.get(name) is None else true[name] for name in values]}


def _rows(measurements: Mapping[str, Any]) -> dict[str, Any]:
    rows = {
        "tumour found": measurements["positive"],
        "case score": measurements.get("case_score"),
        "pancreas volume, ml": measurements["volume_ml"],
    }
    if "max_diameter_mm" in measurements.get("duct", ()):
        rows["duct diameter, mm"] = measurements["duct"]["max_diameter_mm"]
    for number, lesion in enumerate((measurements["lesions"] or [])[:MOST_TUMOURS], start=1):
        rows[f"tumour {number} diameter, mm"] = lesion["max_diameter_mm"]
        rows[f"tumour {number} volume, ml"] = lesion["volume_ml"]
        rows[f"tumour {number} centre, LPS mm"] = [round(float(value)) for value in lesion["point_mm"]]
    return rows


def sections(
    images: Mapping[str, Image],
    labels: Labels,
    members: Mapping[str, Segmentation],
    gland: ops.Component,
    measurements: Mapping[str, Any],
) -> Iterator[report.Section]:
    lesions = measurements["lesions"] or []
    places = {f"Tumour {at}": one["point_mm"] for at, one in enumerate(lesions[:MOST_TUMOURS], start=1)}
    if not lesions:
        places["Pancreas"] = gland.point_mm
        for name, member in members.items():
            if measurements.get("members", {}).get(name, {}).get("positive"):
                outvoted = ops.components(member.labels.select("tumour"))[0]
                places[f"Outvoted tumour of {name} alignment"] = outvoted.point_mm
    bounds = gland.mask.grid.bounds_mm
    size_mm = float(np.ptp(bounds, axis=0).max()) + 30
    for title, point in places.items():
        # The view stays on the whole gland as far as it can while showing the point.
        middle = np.clip(bounds.mean(axis=0), np.subtract(point, size_mm / 3), np.add(point, size_mm / 3))
        pictures: list[Markup] = []
        for name, (right, down) in PLANES.items():
            view = report.plane(np.where(np.cross(right, down), point, middle), right, down, size_mm, PIXELS)
            pictures += _pictures(name, view, images, labels, members)
        body = Markup('<p>{}</p><div class="figures">{}</div>')
        yield report.Section(title, body.format(KEY + DISPUTE_KEY * bool(members), Markup().join(pictures)))
    if len(lesions) > MOST_TUMOURS:
        yield report.Section("All tumours", report.table(learning.columns(lesions)))
    if "members" in measurements:
        rows = [{"alignment": name} | own for name, own in measurements["members"].items()]
        yield report.Section("Members", report.table(learning.columns(rows)))


def _pictures(
    plane: str, view: Grid, images: Mapping[str, Image], labels: Labels, members: Mapping[str, Segmentation]
) -> Iterator[Markup]:
    cut = ops.resample(labels, view)
    drawn = sum(value * cut.select(name).array[0] for name, value in LABELS.items())
    slices = {
        phase: report.grey(ops.resample(image, view, fill=LOW_HU).array[0], LOW_HU, HIGH_HU)
        for phase, image in images.items()
    }
    for phase, pixels in slices.items():
        yield report.picture(report.outline(pixels, np.asarray(drawn)), f"{plane}: {CAPTIONS[phase]}")
    if members:
        votes = np.stack([ops.resample(member.labels, view).array[0] for member in members.values()])
        yield report.picture(disputed(slices["venous"], votes), f"{plane}: where the members disagree")


def disputed(pixels: Array, votes: Array) -> Array:
    colour = np.repeat(pixels[..., None], 3, axis=-1)
    differ, tumour = (votes != votes[0]).any(axis=0), (votes == LABELS["tumour"]).any(axis=0)
    for area, tint in ((differ & tumour, TUMOUR_DISPUTED), (differ & ~tumour, OTHER_DISPUTED)):
        colour[area] = 0.35 * colour[area] + 0.65 * np.array(tint)
    return colour
