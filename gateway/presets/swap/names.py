"""Which model gets each name."""

from collections import defaultdict

from gateway.presets.catalog import fold
from gateway.presets.swap.builder import PresetBuilder


class Names:
    """Owns each name's model. The first claim wins, and a model's own name comes before all."""

    def __init__(self, models: list[str]) -> None:
        self._owners = {fold(name): name for name in models}

    def owner(self, name: str) -> str:
        return self._owners.get(fold(name), name)

    def claim(self, alias: str, model: str, notes: list[str]) -> bool:
        if alias == "*":
            notes.append("the alias * already names every model")
            return False
        owner = self._owners.setdefault(fold(alias), model)
        if owner != model:
            notes.append(f"the alias {alias} already names {owner}")
        return owner == model and alias != model

    def give_flag_aliases(self, models: dict[str, PresetBuilder]) -> None:
        """llama-swap does not route by `--alias`, so it gets only a name that is free and clear."""
        wanted: dict[str, dict[str, str]] = defaultdict(dict)
        for name, preset in models.items():
            for alias in preset.flag_aliases:
                wanted[fold(alias)][name] = alias
        for folded, askers in wanted.items():
            is_free = folded not in self._owners
            for name, alias in askers.items():
                preset = models[name]
                if is_free and len(askers) > 1:
                    preset.notes.append(f"several models have --alias {alias}, so none gets it")
                elif self.claim(alias, name, preset.notes) and is_free:
                    preset.keys.setdefault("alias", []).append(alias)
