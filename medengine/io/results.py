"""Result folders."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from medengine import io
from medengine.errors import InputError
from medengine.result import SCHEMA, Result


def write_result(result: Result, out: Path, *, report: bool = True, inputs: Iterable[Path] = ()) -> None:
    with io.whole_folder(out, inputs) as draft:
        text = json.dumps(result.to_dict(), indent=1, ensure_ascii=False, allow_nan=False)
        (draft / "result.json").write_text(text + "\n", encoding="utf-8")
        for name, table in result.tables.items():
            io.write_table(draft / f"{name}.csv", table)
        for name, image in result.images.items():
            io.write_image(image, draft / f"{name}.nii.gz")
        for name, write in result.files.items():
            write(draft / name)
        if report:
            from medengine.report import result_page

            (draft / "report.html").write_text(result_page(result), encoding="utf-8")
    result.folder = out


def read_result(path: Path) -> dict[str, Any]:
    """The content of a `result.json`, given the file or its folder."""
    file = path / "result.json" if path.is_dir() else path
    try:
        content = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{file}: not valid JSON ({error})") from error
    if not isinstance(content, dict) or not {"schema", "plugin", "status", "measurements"} <= content.keys():
        raise InputError(f"{file}: not a medengine result")
    if content["schema"] != SCHEMA:
        raise InputError(f"{file}: it has schema {content['schema']}, and this medengine reads {SCHEMA}")
    return content
