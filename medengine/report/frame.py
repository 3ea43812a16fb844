"""One self-contained page. Every text is escaped unless it is `Markup`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from medengine.report.text import cell
from medengine.result import Result
from medengine.settings import flatten

if TYPE_CHECKING:
    from medengine.result import Table


@dataclass(frozen=True)
class Section:
    title: str
    body: Markup | str


@functools.cache
def _templates(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = cell
    return environment


def render(package: str, template: str, /, **values: Any) -> Markup:
    """Fill a Jinja template from the `templates` folder of a package."""
    return Markup(_templates(package).get_template(template).render(**values))


def table(columns: Table) -> Markup:
    return render("medengine.report", "table.html", names=columns, rows=zip(*columns.values(), strict=True))


def page(title: str, sections: Iterable[Section], header: Markup | str = "") -> str:
    return str(render("medengine.report", "page.html", title=title, sections=sections, header=header))


def result_page(result: Result) -> str:
    """Findings and flags first, then the summary, the plugin's own sections, and the provenance."""
    sections = [] if result.failed else [Section("Measurements", table(result.summary_table()))]
    sections += result.report() if result.report else ()
    if result.missing:
        reasons = {"value": list(result.missing), "reason": list(result.missing.values())}
        sections.append(Section("Not measured", table(reasons)))
    provenance = flatten(result.to_dict()["provenance"])
    sections.append(Section("Provenance", table({"item": list(provenance), "value": [*provenance.values()]})))
    return page(
        f"{result.plugin} report", sections, render("medengine.report", "verdict.html", result=result)
    )
