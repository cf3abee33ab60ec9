"""What each rank of tests/engine/test_ranks.py runs under torchrun. It writes what it saw into a file of its own."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate import PartialState
from support import LIGHT
from torch import distributed

import freqaudit
from freqaudit.engine.images import threads
from freqaudit.testing import pretend_gpu

model, images, stream, folder = sys.argv[1:]
rank, seen = int(os.environ["RANK"]), {}
real_gather, backends = distributed.all_gather_object, set()


def gather(results, own, group):
    assert group is not distributed.group.WORLD
    backends.add(distributed.get_backend(group))
    real_gather(results, own, group)


def audit(model=model, dataset=images, **options):
    return freqaudit.audit(model, dataset, **{"settings": LIGHT, "progress": False} | options)


with patch.object(distributed, "all_gather_object", gather), patch.object(os, "walk", wraps=os.walk) as walk:
    with pretend_gpu(index=1) as gpu:
        gpu.device = torch.device("cuda", rank)
        seen["ran on"] = audit(out=Path(folder, "gpus")).results.run.device
    seen["listings"] = sum(str(call.args[0]) == images for call in walk.call_args_list)
    seen["streamed"] = audit(dataset=stream, streaming=True, probes=["band-importance"]).results.dataset.images

    for name, options in {"model": {"model": "./absent"}, "device": {"device": "cuda:5"}}.items():
        try:  # As if only the second machine lacked it.
            audit(**options if rank else {})
        except freqaudit.InputError as error:
            seen[name] = str(error)

    seen["left as it was"] = not distributed.is_initialized() and not PartialState._shared_state
    distributed.init_process_group("gloo")  # The caller's own, as a Trainer makes it.
    seen["beside a group"] = audit(probes=["band-importance"]).results.run.processes
    distributed.all_reduce(total := torch.ones(1))

with patch.object(os, "sched_getaffinity", lambda _: range(12)):
    seen |= {"threads": threads.decoding_threads(), "total": total.item(), "backends": sorted(backends)}
Path(folder, f"{rank}.json").write_text(json.dumps(seen))
distributed.destroy_process_group()
