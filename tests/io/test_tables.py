import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medengine import InputError
from medengine.io import read_case_list, read_config, read_table, write_table


def file_of(folder, content):
    (folder / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "file"


@pytest.mark.parametrize(
    "text",
    [
        "case,input,height_m\n007,scans/é 1.nii,1.75\n7,b.nii,\n",
        "\ufeffcase;input;height_m\r\n007;scans/é 1.nii;1,75\r\n7;b.nii;\r\n",
        "sep=;\nOur cases, 2024;;\n;;\n Case ; INPUT;Height m;;\n\n"
        "007 ; scans\\é 1.nii;1,75;;\n;;\n7;b.nii\n;;",
        'Case\n"height_m", "case", "input"\r"1,75", "007", "scans/é 1.nii"\r"", "7", "b.nii"',
        "case\tinput\theight-m\n007\tscans/é 1.nii\t1.75\ncase\tinput\theight-m\n7\t./b.nii\t\n",
    ],
)
def test_case_lists_as_spreadsheets_save_them(tmp_path, text):
    rows = read_case_list(file_of(tmp_path, text), ["input", "mask"])
    assert [(row.case, row.paths, row.values) for row in rows] == [
        ("007", {"input": tmp_path / "scans/é 1.nii"}, {"height_m": "1.75"}),
        ("7", {"input": tmp_path / "b.nii"}, {}),
    ]


@pytest.mark.parametrize(
    ("typed", "read"),
    [("1,024", "1,024"), ("0,125", "0.125"), ("3,0", "3"), ("5.10", "5.10"), ("\N{MINUS SIGN}1024", "-1024")],
)
def test_numbers_are_made_plain_unless_ambiguous(tmp_path, typed, read):
    (row,) = read_case_list(file_of(tmp_path, f'case,input,x\n"1,5",a,"{typed}"'), ["input"])
    assert (row.case, row.values) == ("1,5", {"x": read})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("case,input\na,1\nb,2\nA,3", "line 4: duplicate case ID 'A', already used on line 2"),
        *[
            (f"case,input\n{case},1", "line 2.*cannot name a folder")
            for case in ("..", "../a", "/a", "a\\b", "x" * 300)
        ],
        ("case,input,kg\na,1,70\nTotal,,70", "line 3: case 'Total' names no file"),
        ("case,input\n,1", "line 2: the case ID is empty"),
        ("case,input,height_m\na,1,1,75", "line 2: has more cells"),
        ('case,input\na,"1\nb,2\n', "line 2: a quote"),
        ("case,input,Input\na,1,2", "input appears twice"),
        ("id,input\na,1", "column named case"),
        ("", "column named case"),
        ("case,input\n", "no cases"),
        ("case,input\né,1".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_bad_case_lists_name_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_case_list(file_of(tmp_path, content), ["input"])


def test_text_stays_text_and_unknown_is_empty(tmp_path):
    columns = {"=name": ["=1+1", " @a", "-2", "007"], "mm": [-2.5, None, np.float32("nan"), np.int64(3)]}
    write_table(tmp_path / "t.csv", columns)
    assert (tmp_path / "t.csv").read_text() == "'=name,mm\n'=1+1,-2.5\n' @a,\n'-2,\n\"007\",3\n"


@given(st.lists(st.text("'=+-@\" ,;\t\né0a", max_size=5), min_size=1, max_size=5))
def test_any_text_comes_back_and_is_never_a_formula(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(path, {"text": cells})
    assert read_table(path) == {"text": cells}
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in csv.reader(file))


def test_config_values_stay_text(tmp_path):
    text = "\ufeffseries: 010\r\nlabel: no\r\nx: 5.10\r\nmask:\r\n"
    text += "registration:\r\n  steps: [1:30, 2024-01-01]\r\n"
    expected = {"series": "010", "label": "no", "x": "5.10", "mask": None}
    assert read_config(file_of(tmp_path, text)) == expected | {
        "registration": {"steps": ["1:30", "2024-01-01"]}
    }
    assert read_config(file_of(tmp_path, "# nothing\n")) == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n  b: 1\n  b: 2", "line 3: b is set twice"),
        ("a: [1\nb: 2", "line 2"),
        ("a=1", "key: value"),
        ("", "is empty"),
        ("[a]: 1", "must be a name"),
        ("a: !!python/object/apply:print [1]", "constructor"),
        ("a: \0", "not YAML"),
    ],
)
def test_bad_config_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_config(file_of(tmp_path, text))
