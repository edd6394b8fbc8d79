"""The cache that the environment names at this moment, which a test may have moved."""

from gateway.settings import Settings


def cache():
    return Settings().cache
