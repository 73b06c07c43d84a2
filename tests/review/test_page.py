"""The real command, in a real browser."""

import shutil
import socket

import numpy as np
import pydicom
import pytest
import requests
from playwright.sync_api import expect

from custom.data.names import safe_name
from custom.errors import InputError
from custom.review.server import serve
from tests.forking import forked
from tests.reviewing import ED, MARKUP, millilitres, reviewing, row_of, voxels
from tests.servers import comes_up, free_port

pytestmark = pytest.mark.whole_system

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def served(results, tmp_path_factory):
    out = shutil.copytree(results, tmp_path_factory.mktemp("served") / "out")
    with reviewing(out) as (address, _):
        yield out, address


@pytest.fixture
def new_tab(chromium):
    """Opens an address. No tab may have a script error, a dialog or a request for another host."""
    faults, context = [], chromium.new_context(viewport={"width": 1366, "height": 680})
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", faults.append)
    context.on("request", lambda ask: ask.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(ask.url))

    def opened(address, subject=None):
        page = context.new_page()
        page.goto(address)
        if subject:
            page.get_by_role("link", name=subject).click()
            expect(page.locator("#picture")).to_have_attribute("aria-label", "sax · slice 3/8 · frame 1/10 · ED")
        return page

    yield opened
    context.close()
    assert faults == []


def step(page, action):
    """Take a step, and wait until the result files have it."""
    with page.expect_response("**/api/study") as answer:
        action()
    assert answer.value.ok, answer.value.text()
    answer.value.finished()
    expect(page.locator("#saved")).to_have_text("Saved, results written")


def draw_loop(page, radius):
    """About the middle of the picture, which is the middle of the heart."""
    box = page.locator("#picture").bounding_box()
    middle = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    points = middle + radius * np.array([(np.cos(turn), np.sin(turn)) for turn in np.linspace(0, 6.2, 16)])
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    page.mouse.up()


def test_the_list_has_the_doubtful_first_and_can_be_searched_and_filtered(served, new_tab):
    page = new_tab(served[1])
    expect(page.locator("#studies tr")).to_have_count(3)
    expect(page.locator("#studies tr").first).to_contain_text("missing slice")
    page.get_by_label("Search").fill("ONERROR")
    expect(page.locator("#studies a")).to_have_text([MARKUP])
    page.get_by_label("Show").select_option("rejected")
    expect(page.get_by_text("No study fits")).to_be_visible()


def test_each_correction_reaches_the_table_the_page_and_the_export(served, new_tab):
    out, page = served[0], new_tab(served[1], MARKUP)
    folder, first = out / safe_name(MARKUP), row_of(out, MARKUP)
    model = voxels(mask := folder / "sax_seg.nii.gz")

    def now(name):
        row = row_of(out, MARKUP)
        expect(page.locator(f"#{name}")).to_have_text(f"{row[name]:.0f}")
        return row[name]

    step(page, page.locator("#slice-1 .lv").click)
    assert now("lv_edv_ml") == pytest.approx(millilitres(model[:, :, 1:, ED], mask), abs=0.01)
    step(page, lambda: page.keyboard.press("r"))
    assert now("rv_edv_ml") == pytest.approx(millilitres(model[:, :, 1:, ED], mask, 1), abs=0.01)
    step(page, page.locator("#slice-1 .rv").click)
    assert now("rv_edv_ml") == first["rv_edv_ml"]

    page.keyboard.press("ArrowDown")
    page.keyboard.press("1")
    before = voxels(mask)
    step(page, lambda: draw_loop(page, 40))
    assert np.argwhere((voxels(mask) != before).any((0, 1))).tolist() == [[1, ED]]
    assert now("lv_edv_ml") == pytest.approx(millilitres(voxels(mask)[..., ED], mask), abs=0.01)
    step(page, lambda: page.keyboard.press("Control+z"))
    np.testing.assert_array_equal(voxels(mask), before)

    for key in ("s", "ArrowRight"):
        page.keyboard.press(key)
    step(page, page.get_by_role("button", name="Set ES").click)
    assert now("lv_esv_ml") == pytest.approx(millilitres(model[..., 5], mask), abs=0.01)
    for name, value in (("Height", "180"), ("Weight", "80,0")):
        page.get_by_label(name).fill(value)
        step(page, lambda: page.keyboard.press("Enter"))
    step(page, lambda: page.get_by_label("Sex").select_option("female"))
    step(page, lambda: page.get_by_label("Conclusion").fill(MARKUP))
    page.get_by_label("Your name").fill("Dr Ö. Reader")
    step(page, page.get_by_role("button", name="Accept").click)

    row = row_of(out, MARKUP)
    assert row[["es_frame", "bsa_m2", "sex", "review", "conclusion"]].tolist() == [6, 2, "female", "accepted", MARKUP]
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Patient's page").click()
    for text in ("Dr Ö. Reader", MARKUP, f"{row['lv_edv_ml']:.0f}"):
        expect(opened.value.locator("body")).to_contain_text(text)
    report = pydicom.dcmread(folder / "dicom" / "measurements.dcm")
    numbers = {float(element.value) for element in report.iterall() if element.keyword == "NumericValue"}
    assert report.VerificationFlag == "VERIFIED" and round(row["lv_edv_ml"], 2) in numbers
    assert pydicom.dcmread(folder / "dicom" / "sax_seg_01.dcm").pixel_array.sum() == (before[..., ED] > 0).sum()

    step(page, page.locator("#undo").click)
    assert row_of(out, MARKUP)["review"] == "open"
    assert pydicom.dcmread(folder / "dicom" / "measurements.dcm").VerificationFlag == "UNVERIFIED"


def test_a_second_tab_cannot_overwrite_the_first_and_then_shows_its_step(served, new_tab):
    out, first, second = served[0], new_tab(served[1], "plain"), new_tab(served[1], "plain")
    second.evaluate("onfocus = null")  # as in a window beside the first, where the click comes before the refresh
    step(first, first.locator("#slice-1 .lv").click)
    second.locator("#slice-1 .rv").click()
    expect(second.get_by_role("alert")).to_contain_text("changed in another tab")
    expect(second.locator("#lv_edv_ml")).to_have_text(f"{row_of(out, 'plain')['lv_edv_ml']:.0f}")
    expect(second.locator("#slice-1 .lv")).to_have_attribute("aria-pressed", "false")
    expect(second.locator("#slice-1 .rv")).to_have_attribute("aria-pressed", "true")


def test_a_step_outlasts_a_server_that_is_killed_at_once(out, new_tab):
    address = f"http://127.0.0.1:{(port := free_port())}"
    with forked(serve, out, port, False) as server:
        assert comes_up(address, server.is_alive)
        page = new_tab(address)
        page.get_by_role("link", name="holed").click()
        expect(page.locator("#lv_ef")).to_have_text("–")
        page.locator("#confirm-missing_slice").click()
        expect(page.locator("#lv_ef")).not_to_have_text("–")
    shown = page.inner_text("aside")
    with forked(serve, out, port, False) as server:
        assert comes_up(address, server.is_alive)
        assert row_of(out, "holed")["confirmed"] == "missing_slice" and row_of(out, "holed")["lv_ef"] > 0
        page.reload()
        expect(page.locator("#lv_ef")).to_be_visible()
        assert page.inner_text("aside") == shown


def test_only_its_own_pages_are_answered_and_only_from_the_results(served, tmp_path):
    out, address = served
    for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert requests.get(f"{address}/api/studies", headers=headers).status_code == 403
    assert "no study" in requests.get(f"{address}/report", {"subject": ".."}).json()["error"]
    assert requests.get(f"{address}/%2e%2e/server.py").status_code == 404
    (out / "holed" / "sax_seg.nrrd").symlink_to(tmp_path / "elsewhere.nrrd")
    assert "leads out of the results" in requests.get(f"{address}/api/study", {"subject": "holed"}).json()["error"]
    (out / "holed" / "sax_seg.nrrd").unlink()


def test_a_wrong_folder_a_taken_port_and_a_second_server_are_refused(served, out, tmp_path):
    with pytest.raises(InputError, match="no finished segmentation"):
        serve(tmp_path, 0)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        serve(out, taken.getsockname()[1])
    with pytest.raises(InputError, match="already open"):
        serve(served[0], 0)
