"""Asks the configured SearXNG. It is the only address that a search contacts."""

import asyncio
import logging

import httpx
import msgspec

from backends.transport import Transport, system_certificates
from gateway.chat.search import Page, Search, SearchOptions, site_of

logger = logging.getLogger(__name__)
SECONDS = 20
LARGEST_ANSWER = 4 << 20
LONGEST_QUERY, LONGEST_URL, LONGEST_TITLE, LONGEST_SNIPPET = 1000, 1000, 200, 600
MOST_PAGES = 8


class Result(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class Results(msgspec.Struct):
    results: list[Result]
    unresponsive_engines: list[object] = []


class SearchFailed(Exception):
    """Its message is logged, so it holds neither the query nor the address."""


class RateLimited(SearchFailed):
    pass


async def search_web(address: str, query: str, options: SearchOptions, request_id: str) -> Search:
    if not query.strip():
        return Search(query, failure="invalid_tool_input")
    if len(query) > LONGEST_QUERY:
        return Search(query, failure="query_too_long")
    # The engines are told of the allowed sites, or few of their results would pass the filter.
    sites = " OR ".join(f"site:{site_of(domain)[0]}" for domain in options.allowed_domains)
    try:
        results = await _results(address, f"{query} {sites}".strip())
    except SearchFailed as cause:
        logger.warning("request %s: the web search failed: %s", request_id, cause)
        is_limited = isinstance(cause, RateLimited)
        return Search(query, failure="too_many_requests" if is_limited else "unavailable")
    pages = [
        Page(each.url, (each.title or "")[:LONGEST_TITLE], (each.content or "")[:LONGEST_SNIPPET])
        for each in results
        if each.url and len(each.url) <= LONGEST_URL and options.allows(each.url)
    ]
    return Search(query, pages[:MOST_PAGES])


async def _results(address: str, query: str) -> list[Result]:
    try:
        async with asyncio.timeout(SECONDS):
            answer = msgspec.json.decode(await _post(httpx.URL(address), query), type=Results)
    except TimeoutError:
        raise SearchFailed(f"SearXNG did not answer in {SECONDS} seconds") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise SearchFailed(f"SearXNG cannot be reached ({type(error).__name__})") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise SearchFailed("the answer is not SearXNG's JSON. Check --searxng-url") from None
    if answer.unresponsive_engines and not answer.results:
        raise SearchFailed("SearXNG found nothing, and some of its engines did not answer")
    return answer.results


async def _post(address: httpx.URL, query: str) -> bytes:
    """A POST keeps the query out of access logs. httpx follows no redirect unless it is told to."""
    path = address.path.rstrip("/").removesuffix("/search") + "/search"
    url = address.copy_with(path=path, userinfo=b"")
    auth = (address.username, address.password) if address.userinfo else None
    form, headers = {"q": query, "format": "json"}, {"accept-encoding": "identity"}
    transport = Transport(verify=system_certificates())
    async with (
        httpx.AsyncClient(transport=transport, auth=auth, timeout=None, trust_env=False) as client,
        client.stream("POST", url, data=form, headers=headers) as answer,
    ):
        _check_status(answer.status_code)
        body = bytearray()
        async for data in answer.aiter_raw():
            body += data
            if len(body) > LARGEST_ANSWER:
                raise SearchFailed(f"SearXNG's answer is over {LARGEST_ANSWER >> 20} MiB")
        return bytes(body)


def _check_status(status: int) -> None:
    if status == httpx.codes.TOO_MANY_REQUESTS:
        raise RateLimited("SearXNG's limiter refused it")
    if status == httpx.codes.FORBIDDEN:
        raise SearchFailed("SearXNG answered 403. Add `json` to `search.formats` in its settings")
    if status != httpx.codes.OK:
        raise SearchFailed(f"SearXNG answered {status}. Check --searxng-url")
