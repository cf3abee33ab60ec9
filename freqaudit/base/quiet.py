"""Keeps libraries' warnings and progress bars from the user, whom our own checks tell what matters."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_LOGGERS = ("datasets", "huggingface_hub", "open_clip", "peft", "timm", "transformers")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Those that are imported by now, and only within the block. The Hub's bars for downloads stay."""
    with ExitStack() as stack:
        if not logging.getLogger("freqaudit").isEnabledFor(logging.DEBUG):
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for logger in (logging.getLogger(name) for name in _LOGGERS if name in sys.modules):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.ERROR)
            if (datasets := sys.modules.get("datasets")) and not datasets.are_progress_bars_disabled():
                stack.callback(datasets.enable_progress_bars)
                datasets.disable_progress_bars()
            if bars := sys.modules.get("transformers.utils.logging"):
                hook = bars.set_tqdm_hook(lambda make, given, named: make(*given, **named | {"disable": True}))
                stack.callback(bars.set_tqdm_hook, hook)
        yield
