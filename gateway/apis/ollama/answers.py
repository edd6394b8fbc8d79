"""The shapes of Ollama's answers that do not stream."""

from typing import NotRequired, TypedDict

from gateway.chat.request import Json


class Details(TypedDict):
    parent_model: str
    format: str
    family: str
    families: list[str]
    parameter_size: str
    quantization_level: str


class Tag(TypedDict):
    name: str
    model: str
    modified_at: str
    size: int
    digest: str
    details: Details


class Tags(TypedDict):
    models: list[Tag]


class RunningModel(Tag):
    size_vram: int
    expires_at: str
    context_length: int | None


class RunningModels(TypedDict):
    models: list[RunningModel]


class Shown(TypedDict):
    """A model that only another node has lacks the optional fields."""

    modified_at: NotRequired[str]
    details: Details
    modelfile: NotRequired[str]
    parameters: NotRequired[str]
    template: NotRequired[str]
    model_info: Json
    capabilities: list[str]


class Version(TypedDict):
    version: str


class Embedded(TypedDict):
    model: str
    embeddings: list[list[float]]
    total_duration: int
    load_duration: int
    prompt_eval_count: int


class EmbeddedPrompt(TypedDict):
    embedding: list[float]
