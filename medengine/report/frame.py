"""One self-contained page. Every text is escaped unless it is `Markup`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from medengine.report.text import cell
from medengine.result import Result
from medengine.settings import flatten

if TYPE_CHECKING:
    from medengine.result import Table

MOST_LISTED = 5
LONGEST_REMARK = 16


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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(package: str, template: str, /, **values: Any) -> Markup:
    """Fill a Jinja template from the `templates` folder of a package."""
    return Markup(_templates(package).get_template(template).render(**values))


def table(columns: Table) -> Markup:
    numeric = [_is_numeric(column) for column in columns.values()]
    rows = zip(*columns.values(), strict=True)
    return render("medengine.report", "table.html", names=columns, numeric=numeric, rows=rows)


def _is_numeric(column: Iterable[Any]) -> bool:
    """Numbers line up at the right, and so do the gaps and short remarks among them."""
    known = [value for value in column if value is not None]
    short = all(len(cell(value)) <= LONGEST_REMARK for value in known)
    return short and (not known or any(isinstance(value, Real) for value in known))


def page(title: str, sections: Iterable[Section], header: Markup | str = "") -> str:
    return str(render("medengine.report", "page.html", title=title, sections=sections, header=header))


def result_page(result: Result) -> str:
    """Findings and flags first, then the summary, the plugin's own sections, and the provenance.

    A plugin's section with the title "Measurements" stands in for the summary.
    """
    sections = list(result.report()) if result.report else []
    if not result.failed and all(section.title != "Measurements" for section in sections):
        sections.insert(0, Section("Measurements", table(result.summary_table())))
    if result.missing:
        sections.append(Section("Not measured", table(_by_reason(result.missing))))
    items = Markup().join(
        Markup("<div><dt>{}</dt> <dd>{}</dd></div>").format(key, cell(value))
        for key, value in flatten(result.to_dict()["provenance"]).items()
        if value not in (None, [], {})
    )
    sections.append(Section("Provenance", Markup('<dl class="provenance">{}</dl>').format(items)))
    return page(
        f"{result.plugin} report", sections, render("medengine.report", "verdict.html", result=result)
    )


def _by_reason(missing: Mapping[str, str]) -> Table:
    """A row for each reason. Many values of one group are counted, not listed."""
    groups: dict[str, dict[str, list[str]]] = {}
    for path, reason in missing.items():
        name = path.removeprefix("measurements.")
        groups.setdefault(reason, {}).setdefault(name.rpartition(".")[0], []).append(name)
    values = [
        ", ".join(
            f"{group or 'overall'} ({len(names)} values)" if len(names) > MOST_LISTED else ", ".join(names)
            for group, names in members.items()
        )
        for members in groups.values()
    ]
    return {"reason": list(groups), "values": values}
