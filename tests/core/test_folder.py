import errno

import pytest

from medengine import OutputError, io


def write(folder, text="first", inputs=()):
    with io.whole_folder(folder, inputs) as draft:
        (draft / "a.txt").write_text(text)
        (draft / "sub").mkdir()
        (draft / "sub" / "b.txt").write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_untouched_result_is_replaced(tmp_path):
    write(tmp_path / "out")
    write(tmp_path / "out", "second")
    assert (tmp_path / "out/sub/b.txt").read_text() == "second"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    ("name", "cause"), [("a.txt", "was changed"), ("notes.txt", "did not write"), ("sub/c", "did not write")]
)
def test_a_users_work_is_never_replaced(tmp_path, name, cause):
    write(tmp_path / "out")
    (tmp_path / "out" / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match=f"{name}.*{cause}"):
        write(tmp_path / "out", "second")
    assert contents(tmp_path) == before


def test_a_folder_that_holds_the_input_is_kept(tmp_path):
    write(tmp_path / "out")
    (tmp_path / "link").symlink_to(tmp_path / "out/a.txt")
    with pytest.raises(OutputError, match="input"):
        write(tmp_path / "out", "second", [tmp_path / "link"])


def test_a_full_disk_leaves_the_earlier_result(tmp_path):
    write(tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="No space"), io.whole_folder(tmp_path / "out") as draft:
        (draft / "a.txt").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert contents(tmp_path) == before


def test_a_file_or_the_working_folder_is_no_result_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="is a file"):
        io.check_replaceable(tmp_path / "file" / "out")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutputError, match="whole folder"):
        io.check_replaceable(tmp_path)
