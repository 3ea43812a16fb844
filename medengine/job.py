"""One checked call of a pipeline, in three steps that a cohort can overlap: read, compute, write."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from medengine import io
from medengine._version import VERSION
from medengine.case import Case
from medengine.errors import CaseFailed, PluginError, UsageError
from medengine.image import Image
from medengine.pipeline import FileInput, ImageInput, MaskInput, Pipeline
from medengine.result import Flag, Result
from medengine.runtime import Runtime
from medengine.settings import Settings
from medengine.stages import Method


class JobSettings(Settings):
    out: Path | None = Field(None, description="the result folder")
    report: Literal["all", "flagged", "none"] = Field(
        "all", description="all, flagged (only with findings or flags) or none"
    )
    series: str | None = Field(None, description="the DICOM series to read: 3, or KEY:3,KEY:2 by input")
    label: str | None = Field(None, description="which label of a mask to measure, by value or name")
    hu_offset: float = Field(0, description="added to a CT that is not stored in Hounsfield units")


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    sources: Mapping[str, Any]
    """The given inputs by key, not yet read. With none, the pipeline's demo runs."""
    settings: Settings
    options: JobSettings
    runtime: Runtime
    methods: Mapping[str, Method]
    packages: tuple[str, ...]

    def run(self) -> Result:
        """All three steps. The folder is checked first, so that no work is wasted on a refusal."""
        if self.options.out:
            io.check_replaceable(self.options.out, self.input_paths())
        result = self.compute(self.read())
        if self.options.out:
            self.write(result, self.options.out)
        return result

    def with_inputs(self, **sources: Any) -> Job:
        """The same methods and settings on other inputs, without `out`, `series` and `label`."""
        own = {"out": None, "series": None, "label": None}
        return replace(self, sources=sources, options=self.options.model_copy(update=own))

    def with_settings(self, **values: Any) -> Job:
        """With some of the pipeline's own settings changed. The values are not checked."""
        return replace(self, settings=self.settings.model_copy(update=values))

    def input_paths(self) -> list[Path]:
        return [Path(source) for source in self.sources.values() if isinstance(source, str | os.PathLike)]

    def read(self) -> Case:
        case = Case({}, self.settings, self.runtime, self.methods, synthetic=not self.sources)
        with case.timed("reading"):
            if case.synthetic:
                case.inputs.update(self.pipeline.demo())
                return case
            for key, declared in self.pipeline.inputs.items():
                if declared.required and key not in self.sources:
                    raise UsageError(f"plugin={self.pipeline.name} needs {key}= ({declared.help})")
            sources = {**self.pipeline.implied_inputs(self.sources), **self.sources}
            for key in self.pipeline.inputs:
                if key in sources:
                    case.inputs[key] = self._read_input(key, sources[key], case.inputs)
        return case

    def _read_input(self, key: str, source: Any, earlier: Mapping[str, Any]) -> Any:
        options = self.options
        match self.pipeline.inputs[key]:
            case ImageInput(modality=modality):
                return io.read_image(
                    source,
                    modality=modality,
                    series=options.series,
                    hu_offset=options.hu_offset,
                    role=key,
                    threads=self.runtime.threads,
                )
            case MaskInput(structures=structures, like=like):
                return io.read_labels(source, structures, label=options.label, like=earlier.get(like or ""))
            case FileInput(read=read):
                return read(source, self)

    def compute(self, case: Case) -> Result:
        try:
            result = self.pipeline.run(case)
        except CaseFailed as failure:
            result = Result(flags=[Flag(failure.code, failure.message)], failed=True)
        if not isinstance(result, Result):
            raise PluginError(
                f"pipeline {self.pipeline.name!r} returned {type(result).__name__}, not a Result"
            )
        result.plugin = self.pipeline.name
        result.flags = list(dict.fromkeys([*result.flags, *case.flags]))
        result.provenance = self._provenance(case) | result.provenance
        result.settle()
        if result.report is None and not result.failed:
            from medengine.report import overview

            result.report = partial(overview, case.inputs, Result(images=result.images))
        return result

    def wants_report(self, notable: bool) -> bool:
        return self.options.report == "all" or (self.options.report == "flagged" and notable)

    def write(self, result: Result, out: Path) -> None:
        report = self.wants_report(bool(result.flags or result.findings))
        io.write_result(result, out, report=report, inputs=self.input_paths())

    def fingerprint(self) -> dict[str, Any]:
        """All that decides the numbers, apart from the inputs. It holds no paths: they may name a patient."""
        methods = {
            slot: {"name": method.name, "settings": _recordable(method.settings), **method.provenance()}
            for slot, method in self.methods.items()
        }
        reading = self.options.model_dump(include={"label", "hu_offset"})
        versions = {"medengine": VERSION} | dict(name.partition(" ")[::2] for name in self.packages)
        return {"versions": versions, "settings": _recordable(self.settings) | reading, "methods": methods}

    def _provenance(self, case: Case) -> dict[str, Any]:
        sources = {key: value.source for key, value in case.inputs.items() if isinstance(value, Image)}
        fingerprint = self.fingerprint()
        used = {slot: method for slot, method in fingerprint["methods"].items() if slot in case.seconds}
        return fingerprint | {
            "methods": used,
            "synthetic": case.synthetic,
            "inputs": {
                key: {"sha256": source.sha256, "repairs": source.repairs, "choices": source.choices}
                for key, source in sources.items()
            },
            "device": self.runtime.device,
            "threads": self.runtime.threads,
            "seconds": case.seconds,
        }


def _recordable(settings: Settings) -> dict[str, Any]:
    paths = {name for name, value in settings if isinstance(value, os.PathLike)}
    return settings.model_dump(mode="json", exclude=paths)
