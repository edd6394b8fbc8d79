"""All the stores that we know."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from backends.cache import Cache
from backends.hub.fetch import fetched_references
from backends.stores import hugging_face
from backends.stores.found import Findings, Skipped
from backends.stores.lm_studio import in_lm_studio
from backends.stores.ollama import in_ollama


def discover(cache: Cache) -> Findings:
    """Where two stores use one name, the later model has its store before it. It blocks."""
    looks: list[Callable[[], Findings]] = [
        lambda: hugging_face.in_hub_cache(hugging_face.hub_folder()),
        lambda: hugging_face.converted_by_us(cache),
        hugging_face.in_llama_cpp_cache,
        in_lm_studio,
        in_ollama,
    ]
    findings = Findings()
    for look in looks:
        try:
            findings.add(look())
        except OSError as error:
            findings.skipped.append(Skipped(Path(error.filename or ""), str(error.strerror)))
    # A tag may be any word of a file's name, so only the download knows which was used.
    fetched = fetched_references(cache)
    findings.models = [
        replace(found, aliases=(*found.aliases, *fetched.get(found.keys.get("model", ""), ())))
        for found in findings.models
    ]
    taken = set()
    for index, found in enumerate(findings.models):
        if found.name.casefold() in taken:
            findings.models[index] = replace(found, name=f"{found.source}/{found.name}")
        taken.add(found.name.casefold())
    return findings
