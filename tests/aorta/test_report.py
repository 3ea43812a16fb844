"""report.html in headless Chromium. `open_page` fails a test on any console error or request."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import medengine
from medengine import Finding, Flag, io
from medengine_aorta.report import sections
from medengine_aorta.survey import survey
from report_samples import chest, leaking, run, without_slab

HOSTILE = "</script><img src=x onerror=alert(1)> & \"quoted\" 'too' {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    run(out, input=chest().ct, mask=chest().labels, height_cm=180, weight_kg=80)
    return out


def rows_of(page, title):
    rows = page.locator(f"h3:has-text('{title}') + table tbody tr").all_inner_texts()
    return {cells[0]: cells[1:] for cells in (row.split("\t") for row in rows)}


def assert_shown(text, value):
    """Equal to the last digit that is printed."""
    assert text == ("n/a" if value is None else f"{value:.{len(text.partition('.')[2])}f}")


def slide(page, s_mm):
    page.locator("#slider").fill(str(s_mm))
    return page.locator("#live")


def drawn_mm(figure, css):
    return figure.locator(f"path.{css}").evaluate("path => path.getTotalLength()")


def test_the_numbers_equal_result_json(whole, open_page):
    content = json.loads((whole / "result.json").read_text())
    page, values = open_page(whole / "report.html"), content["measurements"]
    assert page.locator("header .finding").all_text_contents() == [
        one["message"] for one in content["findings"]
    ]
    assert "Aneurysm" in page.inner_text("header") and page.inner_text("#status") == content["status"]
    assert content["provenance"]["edge"] in page.inner_text(".top")
    for name, position in list(values["positions"].items())[:8]:
        longest, across = position["max_diameter_mm"], position["perpendicular_diameter_mm"]
        row = page.locator("#summary tr", has_text=name.replace("_", " ")).inner_text()
        assert row.split("\t")[1:] == [f"{value:.1f}" for value in (position["s_mm"], longest, across)]
        cut = page.locator(f"[data-key='positions.{name}']")
        assert f"{longest:.1f} × {across:.1f} mm, {position['area_mm2']:.1f} mm²" in cut.inner_text()  # noqa: RUF001
        assert (drawn_mm(cut, "longest"), drawn_mm(cut, "across")) == pytest.approx(
            (longest, across), abs=0.15
        )
    keys = ("max_diameter_mm", "max_s_mm", "mean_diameter_mm", "sd_diameter_mm", "length_mm", "volume_ml")
    for name, segment in values["segments"].items():
        for text, key in zip(
            rows_of(page, "Segments")[name], (*keys, "tortuosity", "calcium_volume_mm3"), strict=True
        ):
            assert_shown(text, segment[key])
        assert_shown(page.inner_text(f"[data-key='segments.{name}'] b.longest"), segment["max_diameter_mm"])
    assert_shown(
        rows_of(page, "for the body")["diameter / height, cm/m"][0], values["indexes"]["height_index_cm_m"]
    )
    assert (whole / "report.html").stat().st_size < 5e6


def test_the_slider_shows_each_row_of_the_profile(whole, open_page):
    page, profile = open_page(whole / "report.html"), io.read_table(whole / "profile.csv")
    assert page.get_attribute("#slider", "max") == str(len(profile["s_mm"]) - 1)
    for s_mm in (3, 60, 250):
        live, longest = slide(page, s_mm), float(profile["max_diameter_mm"][s_mm])
        assert f"s = {s_mm} mm {profile['segment'][s_mm]}" in live.inner_text()
        assert_shown(live.locator("b.longest").inner_text(), longest)
        assert drawn_mm(live, "longest") == pytest.approx(longest, abs=0.15)
    assert live.locator(".letters text").all_text_contents() == ["R", "L", "A", "P"]
    cut = page.locator("[data-key='positions.mid_arch']")
    cut.click()
    assert page.input_value("#slider") == cut.get_attribute("data-s")
    page.locator("#chart .position circle").nth(2).click(force=True)
    assert page.input_value("#slider") == page.get_attribute("[data-key='positions.mid_ascending']", "data-s")


# The brightness of an SVG's picture at points 2.5 mm inside and outside its contour.
ACROSS_THE_WALL = """async (svg) => {
  const image = svg.querySelector("image"), line = svg.querySelector("path.outline"), box = image.getBBox();
  const picture = Object.assign(new Image(), { src: image.getAttribute("href") });
  await picture.decode();
  const pen = new OffscreenCanvas(picture.width, picture.height).getContext("2d");
  pen.drawImage(picture, 0, 0);
  return [-2.5, 2.5].map((shift) => Array.from({ length: 16 }, (_, i) => {
    const { x, y } = line.getPointAtLength(i / 16 * line.getTotalLength()), k = 1 + shift / Math.hypot(x, y);
    const at = [(k * x - box.x) / box.width * picture.width, (k * y - box.y) / box.height * picture.height];
    return pen.getImageData(...at, 1, 1).data[0];
  }));
}"""


def test_contours_lie_on_the_wall_in_their_pictures(whole, open_page):
    page = open_page(whole / "report.html")
    figures = [page.locator("[data-key='positions.mid_ascending']"), slide(page, 62)]
    for figure in figures:
        inside, outside = figure.locator("svg").evaluate(ACROSS_THE_WALL)
        assert min(inside) > max(outside)


def test_the_3d_view_is_coloured_by_diameter_and_turns(whole, open_page):
    page = open_page(whole / "report.html")
    heights = """canvas => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const found = [[], []];
      for (let i = 0; i < data.length; i += 4 * 7)
        if (Math.abs(data[i] - data[i + 2]) > 70) found[+(data[i] < data[i + 2])].push(i / data.length);
      return found;
    }"""
    warm, cold = page.locator("#solid").evaluate(heights)
    assert min(len(warm), len(cold)) > 500 and np.mean(warm) < np.mean(cold), (
        "the aneurysm is red and lies high"
    )
    before = page.evaluate("solid.toDataURL()")
    page.locator("#solid").drag_to(page.locator("#summary"), steps=2)
    page.wait_for_function("before => solid.toDataURL() != before", arg=before)


def test_it_prints_on_a_few_pages_without_the_slider(whole, open_page):
    page = open_page(whole / "report.html")
    page.emulate_media(media="print")
    assert not page.is_visible("#slider") and page.is_visible("#chart")
    assert 2 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 4


def test_a_withheld_stretch_is_marked_and_shows_no_number(tmp_path, open_page):
    result = run(tmp_path, input=chest().ct, mask=leaking())
    page = open_page(tmp_path / "report.html")
    withheld = np.flatnonzero(np.isnan(result.tables["profile"]["max_diameter_mm"]))
    live = slide(page, withheld[len(withheld) // 2])
    assert "Withheld: the descending aorta" in live.inner_text()
    assert not live.locator("#live-sizes").is_visible() and drawn_mm(live, "outline") == 0
    assert page.locator("#chart rect.withheld").count() >= 2
    cut = page.locator(".cut", has_text="flag: leak").first
    assert (
        "withheld" in cut.inner_text()
        and cut.locator("path.refused").count()
        and not cut.locator(".longest").count()
    )


def test_a_flagged_stretch_is_marked_and_keeps_its_numbers(tmp_path, open_page):
    phantom = chest().phantom
    flattening = 1 - 0.5 * np.exp(-(((phantom.trunk.s_mm - 260) / 35) ** 2))
    trunk = replace(phantom.trunk, short_mm=phantom.trunk.short_mm * flattening)
    result = run(tmp_path, mask=replace(phantom, trunk=trunk).mask(1.5))
    assert any("far from round" in flag.message for flag in result.flags)
    page = open_page(tmp_path / "report.html")
    assert page.locator("#chart rect.flagged").count() >= 2
    assert page.locator(".cut:has(b.longest)", has_text="flagged").count()


@pytest.mark.parametrize("slab_mm", [(-90, -70), (15, 200), (-200, 20), (-100, 200), (-130, 200)])
def test_incomplete_masks_alone_get_a_whole_page(slab_mm, tmp_path, open_page):
    result = run(tmp_path, mask=without_slab(*slab_mm))
    page = open_page(tmp_path / "report.html")
    assert result.status == page.inner_text("#status") == "review"
    assert page.locator(".cut").count() and page.locator(".outlines path.outline").count()
    markup = re.sub(r'"data:[^"]+"|<script.*?</script>', "", page.content(), flags=re.DOTALL)
    assert not re.findall(r"\b(nan|NaN|None|undefined|inf)\b", markup)
    assert all(reason in page.text_content("body") for reason in result.missing.values())


def test_growth_shows_the_prior_curve(whole, tmp_path, open_page):
    dates = {"date": "2024-01-01", "prior_date": "2022-01-01"}
    growth = run(tmp_path, input=chest().ct, mask=chest().labels, prior=whole, **dates).measurements["growth"]
    page = open_page(tmp_path / "report.html")
    assert drawn_mm(page.locator("#chart"), "prior") == pytest.approx(
        drawn_mm(page.locator("#chart"), "longest"), rel=0.02
    )
    assert_shown(
        rows_of(page, "Growth over 2")["sinuses"][0], growth["positions"]["sinuses"]["prior_diameter_mm"]
    )


def test_hostile_text_stays_text(tmp_path, open_page):
    found = survey(medengine.Engine().prepare("aorta", mask=chest().labels, threads=1).read())
    flag, finding, result = Flag(HOSTILE, HOSTILE), Finding(HOSTILE, HOSTILE, HOSTILE), found.result
    found = replace(found, flagged_rows={flag: np.array([40])}, finding_rows={finding: 90})
    result.flags.insert(0, flag)
    result.findings.append(finding)
    result.report = lambda: sections(found)
    result.provenance |= {"edge": HOSTILE, HOSTILE: HOSTILE}
    result.landmarks[HOSTILE] = {"point_mm": [0, 0, 0], "method": HOSTILE}
    result.measurements[HOSTILE] = {"key": HOSTILE}
    io.write_result(result, tmp_path)
    page = open_page(tmp_path / "report.html")
    assert page.locator("img").count() == 0
    assert HOSTILE in slide(page, 40).text_content()
    for part in ("header .flag", "header", ".top", ".details", ".provenance"):
        assert HOSTILE in page.text_content(part)


def test_the_report_needs_neither_torch_nor_matplotlib(whole, tmp_path):
    call = f"medengine.run('aorta', mask={str(whole / 'mask.nii.gz')!r}, out={str(tmp_path)!r}, threads=1)"
    script = (
        f"import sys, medengine; {call}; print(sys.modules.keys() & ('torch', 'matplotlib', 'highdicom'))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
    assert (tmp_path / "report.html").exists()
