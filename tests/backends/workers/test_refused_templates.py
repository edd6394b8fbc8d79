import pytest

from backends.workers.templates import RefusedTemplates


@pytest.mark.parametrize("mended", ["binary", "model", "chat-template-file"])
def test_a_refusal_lasts_until_one_of_its_files_changes(tmp_path, mended):
    for name in ("binary", "model", "chat-template-file"):
        (tmp_path / name).write_text("broken")
    binary = str(tmp_path / "binary")
    options = {name: str(tmp_path / name) for name in ("model", "chat-template-file")}
    refused = RefusedTemplates()
    refused.add(binary, options)
    assert refused.has(binary, options)
    assert not refused.has(binary, options | {"chat-template": "chatml"})
    (tmp_path / mended).write_text("mended since")
    assert not refused.has(binary, options)
