"""The manual's examples: `sh` and `python` blocks run, and other commands have their keys checked."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import pytest
import SimpleITK

from io_samples import folder_of, slices
from medengine import Labels, io, testing
from medengine.cli import main, parse_pairs
from medengine_aorta.synthetic import generate_chest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run.*\n)?```(\w*)\n((?s:.*?))^```", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("medengine ")]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    chest = generate_chest(0, spacing_mm=2)
    (fixed, gland), (moving, moved) = (testing.vessel(spacing_mm=2.5, shift_mm=shift) for shift in (0, 3))
    images = {"ct": chest.ct, "mask": chest.labels, "baseline": fixed, "followup": moving}
    for name, image in (images | {"t2_gland": gland, "adc_gland": moved, "lesion": moved}).items():
        io.write_image(image, folder / f"{name}.nii.gz")
    (folder / "cases.csv").write_text("case,input,mask\n001,ct.nii.gz,mask.nii.gz\n")
    shutil.make_archive(folder / "export", "zip", folder_of(slices(fixed), folder / "archive"))

    SimpleITK.WriteImage(io.to_sitk(Labels(gland.array, gland.grid, {"liver": 1})), folder / "liver.seg.nrrd")
    return folder


@each_page
def test_the_examples_run(page, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    for skipped, language, block in BLOCK.findall(page.read_text()):
        if language == "python" and not skipped:
            exec(compile(block, page.name, "exec"), {"__name__": "example"})
        for words in commands(block):
            if language == "sh":
                assert main(words) == 0, words
            else:
                values = parse_pairs(words[1:])
                known = importlib.import_module(f"medengine.commands.{words[0]}").describe(dict(values))
                assert values.keys() <= known.keys(), words


@each_page
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
