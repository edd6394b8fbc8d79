"""An image that no worker could decode must not fail a conversation for ever."""

import base64
import io

import pytest
from PIL import Image as Pillow

from gateway.chat.messages import Assistant, Image, User
from gateway.prompt.history.attachments import with_usable_attachments


def saved_as(kind):
    file = io.BytesIO()
    Pillow.effect_noise((64, 64), 50).convert("RGB").save(file, kind)
    return file.getvalue()


def url_of(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


def repairs_for(source):
    history = [User([Image(source)]), Assistant("Hm."), User("And now?")]
    return with_usable_attachments(history, {"vision"}, may_fetch=False)[1]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP", "WEBP"])
def test_a_sound_image_stays(kind):
    data = saved_as(kind)
    for source in (url_of(data), base64.encodebytes(data).decode()):
        assert not repairs_for(source)


BROKEN = {
    "empty": url_of(b""),
    "svg": url_of(b"<svg xmlns='http://www.w3.org/2000/svg'/>"),
    "tiff": url_of(saved_as("TIFF")),
    "cut png": url_of(saved_as("PNG")[:500]),
    "cut webp": url_of(saved_as("WEBP")[:500]),
    "png with no pixels": url_of(saved_as("PNG")[:33] + saved_as("PNG")[-12:]),
    "doubled prefix": "data:image/png;base64," + url_of(saved_as("PNG")),
    "shortened": url_of(saved_as("PNG")) + "...[truncated]",
    "path": "file:///a.png",
    "not base64": "data:image/png;base64,é",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_image_in_the_history_becomes_a_note(name):
    assert repairs_for(BROKEN[name]) == ["attachment"]
