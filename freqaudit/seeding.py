"""Random draws that depend on their key alone, never on the order in which work is done."""

import hashlib
import json

import numpy as np


def digest(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(key).encode(), digest_size=16).digest())


def generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(digest(*key))
