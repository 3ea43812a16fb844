"""The keys that a cohort adds to those of its pipeline."""

from pathlib import Path

from pydantic import Field

from medengine.settings import Settings


class CohortSettings(Settings):
    cases: Path = Field(description="many cases: a CSV list, a folder of images or a tree of DICOM studies")
    out: Path = Field(description="the result folder")
    workers: int | None = Field(
        None, ge=1, le=1024, description="with cases=: local processes [by cores, memory and GPUs]"
    )
    worker_memory_gb: float = Field(3, gt=0, description="with cases=: the memory to allow for each process")
    scheduler: str | None = Field(None, description="with cases=: the address of a Dask scheduler")
    timeout_s: float = Field(900, gt=0, le=1e5, description="with cases=: a case that works longer fails")
    key: Path | None = Field(
        None, description="with a DICOM tree: the file of pseudonyms [pseudonym-key.csv beside out]"
    )
    carry: str | None = Field(
        None, description="with a case list: withheld columns to copy all the same, with commas"
    )
