"""Keeps access tokens out of what is printed or stored."""

import logging
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_SECRETS = re.compile(
    r"\bhf_(?:oauth_|jwt_)?[A-Za-z0-9]{30,}[\w.-]*"  # A token of the Hub.
    r"|(?<=Bearer )[^\s'\"\\]{8,}"  # An Authorization header.
    r"|(?<=://)[^\s/@:'\"\\]+:[^\s/@'\"\\]+(?=@)"  # USER:PASSWORD in an address.
    r"|(?i:(?:(?<=signature=)|(?<=token=)|(?<=credential=))[^\s&'\"\\]{8,})"  # The query of a signed address.
)
_SHORTEST_TOKEN = 8


def redact(text: str) -> str:
    """Return the text with *** in place of every token, password and signature."""
    # Mirrors of the Hub issue tokens of any form, so those in use are also sought as they are.
    for token in _tokens_in_use():
        is_unlike_ordinary_text = len(token) >= _SHORTEST_TOKEN and not token.isdecimal()
        if is_unlike_ordinary_text:
            text = text.replace(token, "***")
    return _SECRETS.sub("***", text)


def redact_logs() -> None:
    """Redact every log message from now on, since libraries log what servers answer.

    This holds for the whole process, so only our own processes call it.
    """

    def make_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = logging.LogRecord(*arguments, **keywords)
        with suppress(TypeError, ValueError):  # A malformed message is for its handler to report.
            record.msg = redact(record.getMessage())
            record.args = None
        return record

    logging.setLogRecordFactory(make_record)


def _tokens_in_use() -> list[str]:
    """Return the Hub tokens in the environment and in the client's token file.

    The client's own `get_token` may use the network, log or raise, which won't do within an error message.
    """
    texts = [os.environ.get(name, "") for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")]
    with suppress(KeyError, AttributeError, OSError, ValueError):
        texts.append(Path(sys.modules["huggingface_hub.constants"].HF_TOKEN_PATH).read_text())
    return " ".join(texts).split()
