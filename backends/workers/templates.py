"""Which loads fail on their chat template, so that only the first pays for finding out."""

from collections.abc import Mapping

from backends.placement.measured import file_stamps, load_key


class RefusedTemplates:
    """Owns the loads whose binary could not read their template.

    A load counts as new once its settings, its binary, its model or its template file changes.
    """

    def __init__(self) -> None:
        self._keys: set[str] = set()

    def add(self, binary: str, options: Mapping[str, str]) -> None:
        self._keys.add(_key(binary, options))

    def has(self, binary: str, options: Mapping[str, str]) -> bool:
        return _key(binary, options) in self._keys


def _key(binary: str, options: Mapping[str, str]) -> str:
    return load_key(binary, options, file_stamps([options.get("chat-template-file", "")]))
