"""Carries out a request, in this process or in new ones."""

from functools import partial

from torch import nn

from freqaudit.engine import execute, ranks
from freqaudit.engine.launch import launch
from freqaudit.engine.plan import Plan
from freqaudit.report.report import Report
from freqaudit.request import Request


def perform(request: Request) -> Report:
    if (count := _processes(request)) > ranks.launched_processes():
        return launch(partial(execute.execute, request), request.device, count)
    return execute.execute(request, here(request))


def estimate(request: Request) -> Plan:
    count = _processes(request)
    return execute.dry_run(request, here(request), count)


def here(request: Request) -> ranks.Ranks:
    return ranks.join(ranks.choose_device(request.device))


def _processes(request: Request) -> int:
    asked = request.processes
    if ranks.launched_processes() == 1 and isinstance(request.model.model, nn.Module):
        asked = asked or 1  # Its owner may be using the other GPUs.
    return ranks.count_processes(asked, ranks.choose_device(request.device))
