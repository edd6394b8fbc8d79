"""What a gateway tells the others about itself."""

from dataclasses import dataclass
from typing import cast

import msgspec

from gateway.chat.request import Json
from gateway.presets.catalog import Catalog
from gateway.presets.model import Preset


class Entry(msgspec.Struct):
    url: str
    nonce: str
    """New at each start. With no cluster key, it is the secret that lets others call this node."""
    models: list[Json]


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    aliases: list[str]
    loaded: bool
    listing: Json


class Node:
    def __init__(self, entry: Entry) -> None:
        self.url, self.nonce = entry.url, entry.nonce
        self.offers = {
            model["id"]: Offer(
                model["id"], model["aliases"], model["status"]["value"] == "loaded", model
            )
            for model in entry.models
        }
        # A catalog finds by names and aliases alone, so every spelling works here as it does there.
        self._names = Catalog(cast("dict[str, Preset]", self.offers))

    def find(self, name: str, patterns: bool = True) -> Offer | None:
        return cast("Offer | None", self._names.find(name) if patterns else self._names.named(name))
