"""Scratch folders are private, and only abandoned ones are removed."""

import os
import shutil

from freqaudit.base.files import scratch_folder


def test_a_folder_in_use_is_private_and_is_left_alone(tmp_path):
    with scratch_folder(tmp_path) as first:
        (first / "image.png").touch()
        with scratch_folder(tmp_path) as second:
            assert (first / "image.png").exists()
            assert second.stat().st_mode & 0o077 == 0
    assert not list(tmp_path.iterdir())


def test_another_machines_folder_is_removed_only_after_a_day(tmp_path):
    with scratch_folder(tmp_path) as folder:
        foreign = shutil.copytree(folder.parent, tmp_path / "freqaudit-scratch-elsewhere")
    with scratch_folder(tmp_path):
        assert foreign.exists()
    os.utime(foreign, (0, 0))
    with scratch_folder(tmp_path):
        assert not foreign.exists()
