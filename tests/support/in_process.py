"""The whole app under Litestar's test client. Its workers are real."""

from contextlib import contextmanager

from litestar.testing import TestClient

from gateway.app import create_app
from gateway.core import Gateway
from gateway.presets.configured import configured_catalog
from gateway.settings import Settings
from tests.support import lab


@contextmanager
def app_client(preset, **fields):
    if "cache_dir" not in fields:
        fields["slot_cache_mib"] = 0  # It would fill the user's own.
    settings = Settings(
        models_preset=preset, llama_server=lab.llama_server(), admin_key="admin", **fields
    )
    app = create_app(Gateway(settings, configured_catalog(settings)))
    with TestClient(app, base_url="http://gateway.localhost") as client:
        client.headers["x-api-key"] = "admin"
        yield client
