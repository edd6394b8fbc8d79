"""A multipart form, of which only the `model` field is read."""

import re
from email.message import EmailMessage

from gateway.chat.errors import bad_request

_MODEL_HEAD = rb'(?:\r\n[^\r\n]{1,200}){0,4}?; ?name="?model"?(?:\r\n[^\r\n]{1,200}){0,4}\r\n\r\n'


class Form:
    def __init__(self, raw: bytes, content_type: str) -> None:
        self.content_type = content_type
        header = EmailMessage()
        header["content-type"] = content_type
        if not (boundary := header.get_boundary()):
            raise bad_request("Send the file and `model` as multipart/form-data.")
        self._raw, self._delimiter = raw, b"--" + boundary.encode()
        between = re.escape(self._delimiter)
        self._field = re.search(between + _MODEL_HEAD + rb"([^\r\n]*)(?=\r\n" + between + b")", raw)

    @property
    def model(self) -> str:
        return self._field[1].decode(errors="replace") if self._field else ""

    def naming(self, model: str) -> bytes:
        """The form with another model. With none, it stays as it is."""
        if not model or not self._field:
            return self._raw
        start, end = self._field.span(1)
        return b"".join([self._raw[:start], model.encode(), self._raw[end:]])
