"""Hashes of plain values. Results and model cards store them, so they must not change."""

import hashlib
import json
from typing import Any


def digest(value: Any, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]
