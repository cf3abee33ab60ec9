"""Hides libraries' warnings and progress bars, since our own checks tell the user what matters."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_LIBRARIES = ("datasets", "huggingface_hub", "open_clip", "peft", "timm", "transformers")


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Silence the libraries that are imported by now, within the block, unless the user is debugging.

    The Hub's bars for downloads stay.
    """
    is_debugging = logging.getLogger("freqaudit").isEnabledFor(logging.DEBUG)
    with ExitStack() as undo:
        if not is_debugging:
            undo.enter_context(warnings.catch_warnings(action="ignore"))
            _log_only_errors(undo)
            _hide_progress_bars(undo)
        yield


def _log_only_errors(undo: ExitStack) -> None:
    for library in _LIBRARIES:
        if library in sys.modules:
            logger = logging.getLogger(library)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)


def _hide_progress_bars(undo: ExitStack) -> None:
    datasets = sys.modules.get("datasets")
    if datasets and not datasets.are_progress_bars_disabled():
        undo.callback(datasets.enable_progress_bars)
        datasets.disable_progress_bars()
    transformers_logging = sys.modules.get("transformers.utils.logging")
    if transformers_logging:
        earlier_hook = transformers_logging.set_tqdm_hook(_make_hidden_bar)
        undo.callback(transformers_logging.set_tqdm_hook, earlier_hook)


def _make_hidden_bar(make_bar: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return make_bar(*arguments, **keywords | {"disable": True})
