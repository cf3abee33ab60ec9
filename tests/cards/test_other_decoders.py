"""An exact copy of a dataset is one even where its JPEG files decode to other pixels."""

import pytest
from PIL import Image
from support import invoke

import freqaudit
from freqaudit.data import decode


@pytest.fixture
def photos(images_folder, tmp_path):
    for file in images_folder.glob("*/*.png"):
        (tmp_path / "photos" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(tmp_path / "photos" / file.parent.name / f"{file.stem}.jpg", quality=95)
    return tmp_path / "photos"


@pytest.mark.parametrize("backbone", [{}, {"backbone": True, "shots": 2}])
@pytest.mark.slow
def test_the_files_bytes_identify_the_sample(timm_folder, photos, tmp_path, monkeypatch, backbone):
    run = freqaudit.audit(timm_folder, photos, probes=["band-importance"], out=tmp_path / "run", **backbone)
    verify = ["verify", run.folder / "section.md", "--model", timm_folder, "--dataset", photos]
    usual = decode.decode
    monkeypatch.setattr(decode, "decode", lambda stored: usual(stored).point(lambda level: level ^ 1))
    done = invoke(*verify)
    printed = " ".join(done.output.split())
    assert done.exit_code in (0, 2)
    assert "decode to slightly different pixels" in printed
    assert " 0 do not" in printed

    first = min(photos.glob("*/*.jpg"))
    Image.open(first).rotate(90).save(first)
    assert "exact copy" in " ".join(invoke(*verify).output.split())
