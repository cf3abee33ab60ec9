"""The loops that freqaudit's speed is set against. Each is built once in a process of its own, then timed in bursts."""

import itertools
import time
import warnings
from functools import partial

import datasets
import torch

from freqaudit import fourier
from freqaudit.base.allocator import tune_process
from freqaudit.base.devices import true_fp32
from freqaudit.contract.loader import ModelRequest
from freqaudit.models.folding import folded, speed_up_linears
from freqaudit.models.loaders.load import load_model
from freqaudit.models.network import automatic_batch_size

_USUAL_BATCH = 64
_steps = []


class _Logits(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, inputs):
        output = self.module(inputs)
        return getattr(output, "logits", output)


def build(kind, model, dataset, split, device):
    """Returns what the loop turned out to be."""
    loaded, _ = load_model(ModelRequest(model))
    module = _Logits(loaded.module).to(device).eval().requires_grad_(False)
    images = datasets.load_dataset(dataset, split=split)
    images = images[next(name for name, feature in images.features.items() if isinstance(feature, datasets.Image))]
    make = {"limit": _limit, "eager": _eager, "plain": _plain, "published": _published}[kind]
    with true_fp32(torch.device(device)):
        step, description = make(module, loaded.transform, images, device)
    _steps[:] = [step, device]
    return description


def burst(seconds):
    """Passes a second."""
    step, device = _steps
    with true_fp32(torch.device(device)):
        return _rate(step, seconds, device)


@torch.inference_mode()
def _rate(step, seconds, device):
    started, passes = time.perf_counter(), 0
    while not passes or time.perf_counter() - started < seconds:
        passes += len(step())
    if device != "cpu":
        torch.cuda.synchronize()
    return passes / (time.perf_counter() - started)


def _plain(module, transform, images, device):
    inputs = torch.stack([transform(images[index]) for index in range(_USUAL_BATCH)]).to(device)
    return partial(module, inputs), f"batch {_USUAL_BATCH}"


def _eager(module, transform, images, device):
    """The model alone with the layout, folding and batch size that freqaudit uses."""
    example = transform(images[0])[None].to(device)
    with torch.no_grad():
        module = folded(module.to(memory_format=torch.channels_last), lambda network: network(example))
    size = automatic_batch_size(example.shape[2:], torch.device(device))
    step = partial(module, example.expand(size, -1, -1, -1).contiguous(memory_format=torch.channels_last))
    _rate(step, 1, device)  # The first calls set up the kernels.
    return step, f"batch {size}"


def _published(module, transform, images, device):
    """A pass of the loader for each wave, in which every image is decoded and transformed again."""
    waves = itertools.count(1)

    def step():
        inputs = torch.stack([transform(images[index]) for index in range(_USUAL_BATCH)])
        wave = fourier.waves([[next(waves) % 16, 1]], inputs.shape[2:])
        return module((inputs + 15.7 * wave).to(device)).argmax(dim=1).cpu()

    return step, f"batch {_USUAL_BATCH}"


def _limit(module, transform, images, device):
    """The fastest of several forms of the model alone, on inputs that are ready, with the allocator tuned."""
    tune_process()
    module.to(memory_format=torch.channels_last)
    example = transform(images[0])[None].to(device)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        frozen = torch.jit.freeze(torch.jit.trace(module, example, check_trace=False))
        optimised = torch.jit.optimize_for_inference(torch.jit.trace(module, example, check_trace=False))
    speed_up_linears(module)  # Only for the eager form: TorchScript can't trace that kernel.
    middle = automatic_batch_size(example.shape[2:], torch.device(device))

    def loop(form, size):
        inputs = example.expand(size, -1, -1, -1).contiguous(memory_format=torch.channels_last)
        return partial({"eager": module, "frozen": frozen, "optimised": optimised}[form], inputs)

    def best(choices):
        steps = {choice: loop(*choice) for choice in choices}
        # In turn and several times, since the first calls are slow and a machine's speed drifts.
        rates = [{choice: _rate(step, 0.5, device) for choice, step in steps.items()} for _ in range(4)]
        return max(steps, key=lambda choice: sum(rate[choice] for rate in rates[1:]))

    form, _ = best([(form, middle // 2) for form in ("eager", "frozen", "optimised")])
    form, size = best([(form, middle * quarters // 4) for quarters in (1, 2, 4, 8)])
    return loop(form, size), f"{form}, batch {size}"
