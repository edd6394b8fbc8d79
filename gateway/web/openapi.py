"""The routes' OpenAPI schema. msgspec writes the types' part, as it is what reads the bodies."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, is_typeddict

import msgspec
from litestar import Litestar, Request, get
from litestar.handlers import HTTPRouteHandler
from litestar.params import QueryParameter
from litestar.routes import HTTPRoute

from gateway.chat.request import Json

REFERENCE = "#/components/schemas/{name}"
KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}


@dataclass(frozen=True, slots=True)
class Shape:
    body: object = None
    answers: tuple[object, ...] = ()
    query: tuple[str, ...] = ()


def shape(body: object, *answers: object, query: tuple[str, ...] = ()) -> dict[str, Shape]:
    """The `opt` of a route whose signature cannot show what its `Responder` reads and sends."""
    return {"shape": Shape(body, answers, query)}


def schema_of(app: Litestar) -> Json:
    operations = list(_operations(app))
    shapes = [_shape_of(handler) for _, _, handler in operations]
    types = [kind for each in shapes for kind in (each.body, *each.answers) if kind]
    schemas, components = msgspec.json.schema_components(types, ref_template=REFERENCE)
    by_type = dict(zip(types, schemas, strict=True))
    paths: dict[str, Json] = {}
    for route, method, handler in operations:
        paths.setdefault(route.path_format, {})[method] = _operation(route, handler, by_type)
    return {
        "openapi": "3.1.0",
        "info": {"title": "llama-gateway", "version": version("llama-gateway")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": KEYS},
        "security": [{name: []} for name in KEYS],
    }


def schema_route(prefix: str) -> HTTPRouteHandler:
    """Builds the schema at its first request, and keeps it."""
    built = functools.cache(schema_of)

    async def show_schema(request: Request[Any, Any, Any]) -> Json:
        return built(request.app) | ({"servers": [{"url": prefix}]} if prefix else {})

    return get("/openapi.json", summary="This schema")(show_schema)


def _operations(app: Litestar) -> Iterator[tuple[HTTPRoute, str, HTTPRouteHandler]]:
    for route in app.routes:
        if isinstance(route, HTTPRoute):
            for handler in route.route_handlers:
                for method in sorted(handler.http_methods - {"OPTIONS"}):
                    yield route, method.lower(), handler


def _shape_of(handler: HTTPRouteHandler) -> Shape:
    declared: Shape | None = handler.opt.get("shape")
    if declared:
        return declared
    signature = handler.parsed_fn_signature
    returned = signature.return_type.annotation
    is_json = is_typeddict(returned) or returned == Json
    query = [
        name
        for name, parameter in signature.parameters.items()
        if isinstance(parameter.kwarg_definition, QueryParameter)
    ]
    return Shape(answers=(returned,) if is_json else (), query=tuple(query))


def _operation(route: HTTPRoute, handler: HTTPRouteHandler, schemas: dict[object, Json]) -> Json:
    declared = _shape_of(handler)
    parameters = [_parameter(name, "path") for name in route.path_parameters]
    parameters += [_parameter(name, "query") for name in declared.query]
    success: Json = {"description": "The answer."}
    if answers := [schemas[kind] for kind in declared.answers]:
        success["content"] = _content(answers[0] if len(answers) == 1 else {"anyOf": answers})
    operation: Json = {
        "summary": handler.summary,
        "parameters": parameters,
        "responses": {"200": success, "default": {"description": "An error, in its API's shape."}},
    }
    if declared.body:
        operation["requestBody"] = {"required": True, "content": _content(schemas[declared.body])}
    if handler.opt.get("public"):
        operation["security"] = []
    if handler.opt.get("loading"):
        operation["description"] = "Needs an admin key if any key is set."
    elif handler.opt.get("admin"):
        operation["description"] = "Needs an admin key, or the admin token if no key is set."
    return operation


def _parameter(name: str, place: str) -> Json:
    return {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}


def _content(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
