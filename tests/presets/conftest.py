import pytest

from gateway.presets.load import load_catalog


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads text as a preset file, in a folder that holds a.gguf and b.gguf."""
    monkeypatch.chdir(tmp_path)
    for name in ("a.gguf", "b.gguf"):
        (tmp_path / name).touch()

    def run(text, ending="ini", **options):
        path = tmp_path / f"models.{ending}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_catalog(path, **options)

    return run


@pytest.fixture
def fork(tmp_path):
    """A program whose help lists a flag that llama.cpp lacks, and few that it has."""
    path = tmp_path / "fork-server"
    path.write_text(
        "#!/bin/sh\necho '-m,    --model FNAME      a path'\necho '--lanes N      a count'\n"
    )
    path.chmod(0o755)
    return str(path)
