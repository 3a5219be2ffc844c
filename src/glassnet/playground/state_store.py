"""The state that the page shows, as versioned values. A page asks for what changed, so updates never queue up."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import msgspec

from glassnet.utils.json_schema import to_json

encode_json = msgspec.json.Encoder(enc_hook=to_json).encode
"""NumPy scalars become numbers, and NaN and infinities null."""


class StateStore:
    def __init__(self) -> None:
        self._values: dict[str, tuple[int, msgspec.Raw]] = {}
        self._version = self._fetched_version = 0
        self._changed = threading.Condition()
        self._is_closed = False
        self.paint_seconds = 0.0
        """The time that a page took to paint the latest update."""

    @property
    def version(self) -> int:
        return self._version

    @property
    def is_fetched(self) -> bool:
        """Whether a page has received the latest values."""
        return self._fetched_version == self._version

    def publish(self, values: Mapping[str, Any]) -> None:
        """Sets several JSON values atomically."""
        encoded = {key: msgspec.Raw(encode_json(value)) for key, value in values.items()}
        with self._changed:
            changed = {key: raw for key, raw in encoded.items() if raw != self._values.get(key, (0, None))[1]}
            if changed:
                self._version += 1
                self._values |= {key: (self._version, raw) for key, raw in changed.items()}
                self._changed.notify_all()

    def wait_for_changes(self, known_version: int, timeout: float) -> bytes:
        """Returns a JSON object with the current "version", and the "values" that are newer than `known_version`."""
        with self._changed:
            self._changed.wait_for(lambda: self._version != known_version or self._is_closed, timeout)
            self._fetched_version = self._version
            values = {key: raw for key, (version, raw) in self._values.items() if version > known_version}
            return encode_json({"version": self._version, "values": values})

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
