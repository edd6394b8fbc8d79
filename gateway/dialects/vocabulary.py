"""A model's special tokens, as far as they bear on one family's markers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gateway.families.syntax import Family


@dataclass(frozen=True)
class Vocabulary:
    markers: Mapping[str, int]
    """The special tokens in the family's markers. The worker prints control tokens only if told."""
    control_markers: tuple[str, ...]
    control: Mapping[int, str]
    ends: frozenset[int]

    @cached_property
    def silent(self) -> list[int]:
        """The control tokens that neither end a turn nor mark anything."""
        return sorted(self.control.keys() - self.ends - set(self.markers.values()))

    def ids_of(self, texts: tuple[str, ...]) -> list[int]:
        """The ids of those texts that are one token."""
        return [self.markers[text] for text in texts if text in self.markers]

    @classmethod
    def of(
        cls,
        family: Family | None,
        control: Mapping[str, int],
        user: Mapping[str, int],
        ends: Mapping[str, int],
    ) -> "Vocabulary":
        markup = family.markup if family else ""
        markers = {
            text: token
            for text, token in {**user, **control}.items()
            if len(text) > 3 and text in markup and text not in ends
        }
        by_id = {token: text for text, token in control.items()}
        return cls(
            markers,
            tuple(text for text in markers if text in control),
            by_id,
            frozenset(ends.values()),
        )
