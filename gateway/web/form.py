"""A multipart form, of which only the `model` field is read."""

from collections.abc import Iterator
from email.message import EmailMessage
from email.parser import BytesHeaderParser
from email.utils import collapse_rfc2231_value

from gateway.chat.errors import bad_request

MOST_PARTS = 256
LONGEST_HEAD = 4096
"""Bytes of headers in one part."""


class Form:
    def __init__(self, raw: bytes, content_type: str) -> None:
        self.content_type = content_type
        header = EmailMessage()
        header["content-type"] = content_type
        if not (boundary := header.get_boundary()):
            raise bad_request("Send the file and `model` as multipart/form-data.")
        self._raw = raw
        parts = _parts(raw, b"--" + boundary.encode())
        found = [value for name, value in parts if name == "model"]
        if len(found) > 1:
            # Servers differ in which one they take, and a key may use only some models.
            raise bad_request("The form has more than one `model`. Send one.", "model")
        self._field = found[0] if found else None

    @property
    def model(self) -> str:
        return self._raw[self._field].decode(errors="replace") if self._field else ""

    def naming(self, model: str) -> bytes:
        """The form with another model. With none, it stays as it is."""
        if not model or not self._field:
            return self._raw
        before, after = self._raw[: self._field.start], self._raw[self._field.stop :]
        return b"".join([before, model.encode(), after])


def _parts(raw: bytes, delimiter: bytes) -> Iterator[tuple[str, slice]]:
    """Each part's name, and where its value is."""
    start = raw.find(delimiter)
    for _ in range(MOST_PARTS + 1):
        head = start + len(delimiter)
        if start < 0 or raw.startswith(b"--", head):
            return
        blank = raw.find(b"\r\n\r\n", head, head + LONGEST_HEAD)
        end = raw.find(b"\r\n" + delimiter, blank)
        if blank < 0 or end < 0:
            raise bad_request("The form is not valid multipart/form-data.")
        headers = BytesHeaderParser().parsebytes(raw[head:blank].lstrip())
        name = headers.get_param("name", "", header="content-disposition")
        yield collapse_rfc2231_value(name), slice(blank + 4, end)
        start = end + 2
    raise bad_request(f"The form has more than {MOST_PARTS} parts.")
