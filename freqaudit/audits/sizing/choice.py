"""Gives all of a command's audits the size that `--time` or `--within` asks for."""

from collections.abc import Sequence

from freqaudit.audits.request import Request
from freqaudit.audits.sizing.by_precision import size_for_precision
from freqaudit.audits.sizing.by_time import size_for_time
from freqaudit.audits.sizing.size import Size, settings_at
from freqaudit.engine.ranks.group import Ranks


def sized(requests: Sequence[Request], ranks: Ranks) -> list[Request]:
    """Return the requests with a limit and settings in place of --time or --within.

    All get the same size, so that their audits can be compared.
    """
    first = requests[0]
    if not (first.time or first.within):
        return list(requests)
    sizing = None
    with ranks.together():
        if ranks.is_main:
            alone = Ranks(ranks.device)
            sizing = size_for_time(requests, alone) if first.time else size_for_precision(first, alone)
    sizing = ranks.from_main(sizing)
    assert sizing is not None
    return [
        _at_size(request, sizing.size).changed(trial=sizing.trials.get(place)) for place, request in enumerate(requests)
    ]


def _at_size(request: Request, size: Size) -> Request:
    settings = dict(request.settings)
    for name, chosen in settings_at(size, request, request.selection()).items():
        settings[name] = chosen | request.settings.get(name, {})
    return request.changed(
        limit=size.images, settings=settings, time=None, within=None, sized_for_within=request.within
    )
