from cohort.samples import summary, write_list
from medengine import io

ODD = "=<img src=x onerror=alert(1)> #é%20"


def listed(page):
    return page.locator("#cases tbody td:first-child").all_inner_texts()


def test_the_index_page(tmp_path, run, out, open_page):
    names = ["ok", "failed", "review", ODD, "small"]
    site = ["north", "south", "north", "</script><!--", "south"]
    cases = write_list(tmp_path, [9, 0, 5, 30, 2], case=names, trick={2: "flag"}, site=site)
    run(cases)
    page = open_page(out / "index.html")
    assert listed(page) == [ODD, "review", "failed", "ok", "small"]
    assert "median 7, 4 cases" in page.inner_text("#plots")
    for link, name in zip(page.locator("#cases a").all(), listed(page), strict=True):
        assert link.evaluate("a => decodeURIComponent(a.pathname)") == str(out / name / "report.html")

    page.get_by_role("button", name="size").click()
    assert listed(page) == [ODD, "ok", "review", "small", "failed"]
    page.get_by_role("button", name="size").click()
    assert listed(page) == ["small", "review", "ok", ODD, "failed"]
    page.fill("#search", "NORTH")
    assert listed(page) == ["review", "ok"]
    page.fill("#search", "")
    page.select_option("#only", "findings")
    assert listed(page) == [ODD]

    page.get_by_role("button", name="reject").click()
    page.reload()
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(out / "reviews.csv")
    assert io.read_table(out / "reviews.csv")["case"] == [ODD]
    run(cases)
    assert summary(out)["decision"] == ["", "", "", "reject", ""]
    page = open_page(out / "index.html")
    assert "median 5, 3 cases" in page.inner_text("#plots")
    assert page.inner_text("#unsaved") == ""
