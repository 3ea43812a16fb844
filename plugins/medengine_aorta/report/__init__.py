"""The aorta's part of report.html."""

from __future__ import annotations

from collections.abc import Iterator

from medengine import report
from medengine_aorta.report import along, cuts, numbers, outlines, solid
from medengine_aorta.report.scene import Scene, fill
from medengine_aorta.survey import Survey


def sections(survey: Survey) -> Iterator[report.Section]:
    scene = Scene.of(survey)
    top = fill(
        "top.html",
        result=survey.result,
        summary=report.table(survey.result.summary_table()),
        facts=numbers.facts(survey.result),
        solid=solid.figure(scene),
    )
    yield report.Section("Measurements", top)
    yield report.Section("Along the vessel", along.explorer(scene))
    yield report.Section("Cross-sections", cuts.gallery(scene))
    yield report.Section("Outlines", outlines.gallery(scene))
    yield report.Section(
        "Details", fill("details.html", tables=numbers.tables(survey.result, survey.case.settings.thresholds))
    )
