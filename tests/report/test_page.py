"""report.html, in a real browser with no network."""

import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from support import cosine, textures

import freqaudit
from freqaudit import Report
from freqaudit.report.examples import flipped_classes, flipped_images
from freqaudit.report.report import summary_files
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset

HOSTILE = "<script>document.title='x'</script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    if not (program := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or CHROMIUM")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(finished_run, tmp_path_factory):
    stored, folder = Report.load(finished_run.folder), tmp_path_factory.mktemp("pages")
    model = stored.results.model.model_copy(update={"id": HOSTILE.replace("/", "\\")})
    hostile = replace(
        stored,
        results=stored.results.model_copy(update={"model": model, "notes": [HOSTILE, "x" * 300]}),
        rows={name: rows.assign(class_name=HOSTILE) for name, rows in stored.rows.items()},
        examples=[example._replace(caption='"' + HOSTILE) for example in stored.examples],
    )
    (folder / "run.html").write_bytes(summary_files(hostile)["report.html"])
    freqaudit.compare([hostile, stored, stored, stored], out=folder)
    return {"run": folder / "run.html", "comparison": folder / "report.html"}


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1200, "light")])
@pytest.mark.parametrize("kind", ["run", "comparison"])
@pytest.mark.slow
def test_a_page_works_offline_on_a_phone_and_in_the_dark(browser, pages, kind, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(pages[kind].as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(block => block.open = true)")
    assert ([url for url in requests if not url.startswith("data:")], complaints) == ([pages[kind].as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.querySelectorAll('.scrolls')].every(t => t.scrollWidth <= t.clientWidth)")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 20
    assert min(widths) > 0
    assert page.evaluate("Math.min(...[...document.querySelectorAll('.panels img')].map(i => i.width))") > 300
    background, text = (
        int(page.evaluate(f"getComputedStyle(document.body).{name}")[4:].split(",")[0])
        for name in ("backgroundColor", "color")
    )
    assert (text - background if scheme == "dark" else background - text) > 180
    shown = page.inner_text("body")
    assert page.locator("script").count() == 0
    assert all(words in shown for words in (HOSTILE, "How to read it", "What it looks like"))


@pytest.mark.slow
def test_the_pictures_and_flips_are_those_of_the_audit(tmp_path):
    """Only the images of class 1 have the wave that the model reads, which lies in the second band."""
    has_wave = np.arange(13) % 2
    pixels = 0.5 + 0.1 * (textures(13) - 0.5) + 0.2 * has_wave[:, None, None, None] * cosine(3, 4, (32, 32))
    options = {"probes": ["band-importance"], "settings": {"band-importance": {"edges": [4, 9]}}, "out": tmp_path}
    audit_pixels(WaveDetector(3, 4, 0.1), image_dataset(pixels, has_wave.tolist()), **options)
    report = Report.load(tmp_path)
    rows = report.rows["band-importance"]
    assert flipped_images(rows)[["flips", "trials"]].to_dict("index") == {
        index: {"flips": 1, "trials": 3} for index in range(1, 13, 2)
    }
    assert flipped_classes(rows)[["images", "taken_for"]].to_numpy().tolist() == [[6, rows["class_name"][0]]]
    assert flipped_classes(rows[rows["id"] < 8]).empty  # Four images are too few to rank a class on.

    variants = [example for example in report.examples if example.kind == "variant"][:4]
    unchanged, _, without, _ = (np.asarray(Image.open(io.BytesIO(item.webp))) / 255 for item in variants)
    assert variants[2].caption.startswith("Without 5–9 cycles")
    assert unchanged == pytest.approx(pixels[int(variants[0].id)], abs=0.51 / 255)
    radius = np.add.outer(*[np.abs(np.fft.fftfreq(32, 1 / 32))] * 2)[:, :, None]
    expected = np.fft.ifft2(np.fft.fft2(unchanged, axes=(0, 1)) * ((radius < 5) | (radius > 9)), axes=(0, 1)).real
    assert without == pytest.approx(expected, abs=0.51 / 255)
