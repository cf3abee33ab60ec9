"""Inputs that are the same on every machine, to try a model on and to recognise it by."""

import numpy as np
import torch
from torch import Tensor

from freqaudit.contract.results import OutputFingerprint

# Cards record what models give for these inputs, so neither they nor the directions below may ever change.
# NumPy promises that of RandomState's draws, and of no other generator's.
_BRIGHTNESS_AND_CONTRAST = ((-0.5, 0.3), (0.4, 0.8), (0.0, 1.0), (0.6, 0.2))
_CELLS_ACROSS = (2, 4, 8, 16, 32, 64)
_DIRECTIONS = 8


def fixed_inputs(channels: int, height: int, width: int) -> Tensor:
    """Return four inputs, in the shape (4, channels, height, width), that differ in brightness and contrast.

    Each is a sum of grids of random cells, from coarse to fine, with values like those of a normalised image.
    """
    random = np.random.RandomState(0)
    images = []
    for brightness, contrast in _BRIGHTNESS_AND_CONTRAST:
        pattern = np.zeros((channels, height, width))
        for cells in _CELLS_ACROSS:
            patches = random.uniform(-0.5, 0.5, (channels, cells, cells))
            cell_of_row = np.arange(height) * cells // height
            cell_of_column = np.arange(width) * cells // width
            pattern += patches[:, cell_of_row][:, :, cell_of_column]
        images.append(brightness + contrast * pattern)
    return torch.from_numpy(np.stack(images)).float()


def fingerprint_of(inputs: Tensor, outputs: Tensor, *, is_embedding: bool) -> OutputFingerprint:
    """Return the outputs for the fixed inputs as a few numbers: their projections on fixed random directions.

    `outputs` has a row for each input. Each row is centred, and the rows are joined into one vector v of n values. Its
    projection on a direction d is d · v / √n, to six digits. Projections keep the distance between two models'
    outputs, roughly, whatever the number of classes.
    """
    values = outputs.nan_to_num(nan=0, posinf=0, neginf=0).double().cpu().numpy()
    centred = (values - values.mean(axis=1, keepdims=True)).ravel()  # A shift of all logits changes no answer.
    directions = np.random.RandomState(1).uniform(-1, 1, (_DIRECTIONS, len(centred)))
    projections = directions @ centred / np.sqrt(len(centred))
    return OutputFingerprint(
        kind="embedding" if is_embedding else "logits",
        input_shape=(inputs.shape[1], inputs.shape[2], inputs.shape[3]),
        values=[float(f"{projection:.6g}") for projection in projections],
    )
