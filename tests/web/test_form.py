"""Multipart forms, as HTTP libraries write them."""

import httpx
import pytest

from gateway.chat.errors import GatewayError
from gateway.web.form import MAX_PARTS, Form

KIND = "multipart/form-data; boundary=B"
MODEL = b'Content-Disposition: form-data; name="model"\r\n\r\nasked'
SOUND = bytes(range(256)) + b"\r\n--\r\n"


def written_by_httpx(**fields):
    files = {"file": ("r\u00e9union \u5317.wav", SOUND), "empty": b""}
    request = httpx.Request("POST", "/", data=fields, files=files, headers={"content-type": KIND})
    return request.read()


def body_of(*parts):
    return b"".join(b"--B\r\n%s\r\n" % part for part in parts) + b"--B--\r\n"


def test_only_the_model_changes():
    raw = written_by_httpx(model="asked", language="no")
    form = Form(raw, KIND)
    assert (form.model, form.encode("")) == ("asked", raw)
    assert form.encode("other") == written_by_httpx(model="other", language="no")


def test_a_file_name_that_is_not_utf8_is_passed_on():
    raw = body_of(MODEL, b'Content-Disposition: form-data; name="f"; filename="\xe9"\r\n\r\nRIFF')
    assert Form(raw, KIND).encode("") == raw


@pytest.mark.parametrize(
    "head",
    [
        b'Content-Disposition: form-data; name="model"\r\nContent-Length: 5',
        b"Content-Type: text/plain; charset=utf-8\r\ncontent-disposition: form-data; name=model",
    ],
)
def test_the_models_part_is_read_in_any_spelling_and_keeps_no_stale_length(head):
    form = Form(body_of(head + b"\r\n\r\nasked"), 'multipart/form-data; boundary="B"')
    assert form.model == "asked"
    assert form.encode("a-longer-name") == body_of(MODEL.replace(b"asked", b"a-longer-name"))


def test_the_limit_on_parts():
    other = b'Content-Disposition: form-data; name="a"\r\n\r\n1'
    assert Form(body_of(*[other] * MAX_PARTS), KIND).model == ""
    with pytest.raises(GatewayError, match="at most 256 parts"):
        Form(body_of(*[other] * (MAX_PARTS + 1)), KIND)


@pytest.mark.parametrize(
    ("raw", "kind"),
    [
        (b"{}", "application/json"),
        (b"", KIND),
        (body_of(MODEL)[:-8], KIND),
        (body_of(MODEL, MODEL), KIND),
        (body_of(MODEL, b"Content-Disposition: form-data; name*=utf-8''model\r\n\r\nb"), KIND),
    ],
)
def test_a_broken_or_ambiguous_form_is_a_bad_request(raw, kind):
    with pytest.raises(GatewayError) as refusal:
        Form(raw, kind)
    assert refusal.value.status == 400
