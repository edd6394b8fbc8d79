"""The models that clients can name, and the workers behind them."""

import difflib
import re
import unicodedata
from dataclasses import dataclass, field

from backends.spec import WorkerSpec
from gateway.presets.model import Preset, Problem
from gateway.presets.patterns import compile_pattern, is_pattern, precedence

HUB_PREFIX = re.compile(r"^(?:https?://)?(?:hf|huggingface)\.co/", re.IGNORECASE)
REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")
_LONGEST_COMPARED = 100
_QUANTISATION = r"(?:[it]?q[0-9]\w{0,12}|b?fp?(?:16|32)|(?:mx|nv)fp4\w{0,12})"


@dataclass
class Catalog:
    presets: dict[str, Preset] = field(default_factory=dict)
    workers: dict[str, WorkerSpec] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    router: dict[str, str] = field(default_factory=dict, repr=False)
    """The file's settings for the whole server, such as `models-max`. May hold `api-key`."""
    files: tuple[str, ...] = ()
    """The paths, besides the preset file, whose creation or change calls for a reload."""

    def __post_init__(self) -> None:
        aliases = [(alias, preset) for preset in self.presets.values() for alias in preset.aliases]
        names = [*self.presets.items(), *(pair for pair in aliases if not is_pattern(pair[0]))]
        patterns = sorted(
            (pair for pair in aliases if is_pattern(pair[0])), key=lambda pair: precedence(pair[0])
        )
        self._patterns = [(compile_pattern(fold(alias)), preset) for alias, preset in patterns]
        self._exact = dict(reversed(names))
        self._folded = {fold(name): preset for name, preset in reversed(names)}
        self._short: dict[str, Preset | None] = {}
        for name, preset in names:
            # A short form that fits two models is ambiguous, so it maps to None.
            for short in short_forms(name):
                self._short[short] = preset if self._short.get(short, preset) is preset else None

    def find(self, name: str) -> Preset | None:
        """The preset with this name or alias, or else the one whose pattern fits it best."""
        if preset := self.named(name):
            return preset
        folded = fold(name)
        return next((preset for pattern, preset in self._patterns if pattern.match(folded)), None)

    def named(self, name: str) -> Preset | None:
        """The preset with this name or alias: as written, in another case, or in a short form."""
        return (
            self._exact.get(name) or self._folded.get(fold(name)) or self._short.get(_short(name))
        )

    def near(self, name: str) -> list[str]:
        """Up to five names that the client may have meant."""
        wanted = fold(name[:_LONGEST_COMPARED])
        names = {fold(known): known for known in self._exact}
        close = difflib.get_close_matches(wanted, names, n=5)
        containing = [known for known in names if wanted and wanted in known]
        return [names[known] for known in dict.fromkeys(close + containing)][:5]


def fold(name: str) -> str:
    """The form in which names are compared, whatever their case or Unicode spelling."""
    return unicodedata.normalize("NFKC", name).casefold()


def reference_of(name: str) -> str:
    """The name without the `hf.co/` prefix and the `:latest` tag that Ollama's clients add."""
    return HUB_PREFIX.sub("", name).removesuffix(":latest")


def short_forms(name: str) -> set[str]:
    """The shorter names by which clients may also ask for a model."""
    return {_short(name), _as_the_router_lists(name)}


def _short(name: str) -> str:
    """The folded name without `.gguf`, and with `repo:UD-Q4_K_XL` as `repo:q4_k_xl`."""
    bare = reference_of(fold(name)).removesuffix(".gguf")
    return re.sub(rf":(?:ud|i1)[-.](?={_QUANTISATION}$)", ":", bare)


def _as_the_router_lists(name: str) -> str:
    """llama-server's router lists `repo:any-words-Q4_K_M` as `repo:Q4_K_M`."""
    return re.sub(rf":[^:]*[-.](?={_QUANTISATION}$)", ":", _short(name))
