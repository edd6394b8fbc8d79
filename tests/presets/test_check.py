import json

import pytest
from click.testing import CliRunner

from gateway.cli.check import check


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.cli.check.find_binary", lambda *_: None)

    def invoke(text, *words):
        (tmp_path / "m.ini").write_text(text)
        return CliRunner().invoke(check, [str(tmp_path / "m.ini"), *words], catch_exceptions=False)

    return invoke


def test_json_report_where_a_missing_file_is_a_warning(run):
    result = run("[a]\nm = /gone.gguf\n[b]\nm = /gone.gguf\ntemp = 1\n", "--json", "--", "-c", "64")
    report = json.loads(result.output)
    assert result.exit_code == 0
    assert [model["worker"] for model in report["models"].values()] == ["a", "a"]
    assert report["workers"]["a"]["command"] == [
        "llama-server",
        "--model",
        "/gone.gguf",
        "--ctx-size",
        "64",
    ]
    assert [problem["severity"] for problem in report["problems"]] == ["warning", "warning"]


@pytest.mark.parametrize("words", [(), ("--json",)])
def test_no_secret_is_printed(run, words):
    text = "[*]\napi-key = S3CRET\n[a]\nhf = u/r\nhft = S3CRET\napi-key: S3CRET\n[b]\nurl = http://u:S3CRET@h\n"
    result = run(
        text + "[c]\nurl = http://h\napi-key = S3CRET\n", *words, "--", "--api-key", "S3CRET"
    )
    assert result.exit_code == 1
    assert "S3CRET" not in result.output


def test_an_unreadable_file_is_still_a_report(run):
    result = run("", "--json")
    assert result.exit_code == 1
    assert "empty" in json.loads(result.output)["problems"][0]["message"]
