"""A hub that is pushed to during a download, and one that limits requests."""

from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from backends.errors import BackendError
from backends.hub.fetch import fetch_files
from backends.hub.rate_limit import RETRIES, stated_wait
from tests.backends.test_hub import SHARDS, hub  # noqa: F401
from tests.support.cache import cache

ONE_FILE = {"hf-repo": "org/m", "mmproj-auto": "false"}
WITH_DRAFT = {"hf-repo": "org/m:Q8_0", "spec-type": "draft-mtp"}


@pytest.fixture
def site(request):
    return request.getfixturevalue("hub")


def test_every_file_comes_from_one_commit(site, tmp_path):
    site.files["mtp-m.gguf"] = b"mtp-m.gguf"
    first = site.commit

    def push_before_each_file(method, path):
        if method == "HEAD":
            site.push({name: f"{name} of {site.commit}".encode() for name in site.files})

    site.before_answer = push_before_each_file
    local = fetch_files(cache(), WITH_DRAFT)
    paths = [local["model"], local["model"].replace("00001-of", "00002-of")]
    texts = [Path(path).read_text() for path in (*paths, local["mmproj"], local["model-draft"])]
    assert texts == [*SHARDS, "mmproj-F16.gguf", "mtp-m.gguf"]
    assert {path.name for path in tmp_path.glob("hf/hub/*/snapshots/*")} == {first}
    assert try_to_load_from_cache("org/m", SHARDS[0], tmp_path / "hf/hub") == local["model"]


def test_a_draft_that_was_published_after_its_model_is_fetched(site):
    model = fetch_files(cache(), {"hf-repo": "org/m:Q8_0"})["model"]
    site.push(site.files | {"mtp-m.gguf": b"late"})
    local = fetch_files(cache(), WITH_DRAFT)
    assert (local["model"], Path(local["model-draft"]).read_text()) == (model, "late")


def test_a_short_rate_limit_is_waited_out_at_every_step(site):
    refused = []

    def refuse_each_once(method, path):
        if "org/m" in path and (method, path) not in refused:
            refused.append((method, path))
            return {"Retry-After": "0"}
        return None

    site.before_answer = refuse_each_once
    assert Path(fetch_files(cache(), ONE_FILE)["model"]).read_text() == "m-Q4_K_M.gguf"
    assert [method for method, _ in refused] == ["GET", "HEAD", "GET"]


@pytest.mark.parametrize(
    ("step", "wait", "said", "tries"),
    [
        ("GET /api/models", "3600", "in 3600 s", 1),
        ("GET /org/m/resolve", "3600", "in 3600 s", 1),
        ("HEAD /org/m/resolve", "0", "later", RETRIES + 1),
    ],
)
def test_a_lasting_rate_limit_is_named(site, step, wait, said, tries):
    def is_refused(method, path):
        return f"{method} {path}".startswith(step)

    site.before_answer = lambda *request: is_refused(*request) and {"Retry-After": wait}
    with pytest.raises(BackendError, match=rf"rate limit \(status 429\); try again {said}"):
        fetch_files(cache(), ONE_FILE)
    assert sum(is_refused(method, path) for method, path, _ in site.requests) == tries


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "Thu, 01 Jan 1970 00:02:00 GMT"}, 20),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        ({"ratelimit": '"resolvers";r=0;t=55'}, 55),
        ({"ratelimit": '"resolvers";r=9;t=55'}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_the_wait_that_a_hub_states(headers, seconds):
    assert stated_wait(headers, now=100) == seconds
