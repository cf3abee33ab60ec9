"""Carries out a request, in this process or in new ones."""

from functools import partial

from torch import nn

from freqaudit.engine import execute, ranks
from freqaudit.engine.launch import launch
from freqaudit.engine.plan import Plan
from freqaudit.report.report import Report
from freqaudit.request import Request


def perform(request: Request) -> Report:
    with ranks.joined(request.device) as here:
        if (count := _processes(request)) > here.count:
            return launch(partial(execute.execute, request), request.device, count)
        return execute.execute(request, here)


def estimate(request: Request) -> Plan:
    with ranks.joined(request.device) as here:
        return execute.dry_run(request, here, _processes(request))


def working_shape(request: Request) -> tuple[int, int]:
    """A process that only starts the ranks stays off the GPUs, where it would hold memory that they need."""
    with ranks.joined("cpu" if _processes(request) > ranks.launched_processes() else request.device) as here:
        return execute.working_shape(request, here)


def _processes(request: Request) -> int:
    asked = request.processes
    if ranks.launched_processes() == 1 and isinstance(request.model.model, nn.Module):
        asked = asked or 1  # Its owner may be using the other GPUs.
    return ranks.count_processes(asked, ranks.choose_device(request.device))
