"""The callback notices when the Trainer prepares images in another way than its processor does."""

import pytest
import torch
from fine_tuning import colours, make_trainer
from support import Logits
from torchvision import transforms

from freqaudit import FrequencyAuditCallback, InputError, Preprocessing


def trainer_with(folder, *steps, std=0.5, in_collator=False):
    transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.5, std)])
    trainer = make_trainer(folder)
    trainer.eval_dataset = colours(23, seed=2)
    if in_collator:
        trainer.data_collator = lambda items: {"pixel_values": torch.stack([transform(i["image"]) for i in items])}
    else:
        trainer.eval_dataset.set_transform(lambda batch: {"pixel_values": [*map(transform, batch["image"])]})
    return trainer


def begin(trainer, **options):
    callback = FrequencyAuditCallback(trainer, probes=[Logits()], **options)
    callback.on_train_begin(trainer.args, trainer.state, trainer.control)
    return callback


@pytest.mark.parametrize("in_collator", [False, True])
def test_another_normalisation_is_refused_until_the_callback_is_told_which_to_audit(in_collator, tmp_path, caplog):
    trainer = trainer_with(tmp_path, std=0.25, in_collator=in_collator)
    with pytest.raises(InputError, match=r"normalised differently.*preprocessing=.*processor="):
        begin(trainer)
    begin(trainer, preprocessing=Preprocessing(32, (0.5,) * 3, (0.25,) * 3))
    assert "The Trainer evaluates on other pixel_values" not in caplog.text


def test_another_size_or_crop_is_refused(tmp_path, caplog):
    with pytest.raises(InputError, match=r"shape \(3, 24, 24\), and the audit's \(3, 32, 32\)"):
        begin(trainer_with(tmp_path, transforms.Resize(24)))
    cropping = trainer_with(tmp_path, transforms.Resize(38), transforms.CenterCrop(32))
    with pytest.raises(InputError, match="cropped or normalised differently"):
        begin(cropping)
    begin(cropping, processor=cropping.processing_class)
    assert "their accuracies may differ" in caplog.text


def test_other_resampling_is_accepted(tmp_path):
    bicubic = transforms.InterpolationMode.BICUBIC
    assert begin(trainer_with(tmp_path, transforms.Resize(45, bicubic), transforms.Resize(32, bicubic))).folder
