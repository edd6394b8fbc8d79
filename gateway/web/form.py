"""A multipart form, of which only the `model` field is read."""

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from gateway.chat.errors import bad_request

MAX_PARTS = 256
MODEL_HEADER = b'Content-Disposition: form-data; name="model"'
HEADER_CHARSET = "latin-1"
"""It maps each byte to one character, so a file's name in any encoding is passed on unchanged."""


class Form:
    def __init__(self, raw: bytes, content_type: str) -> None:
        self.content_type = content_type
        self._boundary = parse_options_header(content_type)[1].get("boundary", "")
        if not self._boundary:
            raise bad_request("Send the file and `model` as multipart/form-data.")
        try:
            self._parts = _parse(raw, self._boundary)
        except MultipartError as error:
            message = f"The form must be multipart/form-data of at most {MAX_PARTS} parts: {error}"
            raise bad_request(message) from error
        models = [value for part, value in self._parts if part.name == "model"]
        if len(models) > 1:
            # Servers differ in which one they take, and a key may use only some models.
            raise bad_request("The form has more than one `model`. Send one.", "model")
        self.model = models[0].decode(errors="replace") if models else ""

    def encode(self, model: str) -> bytes:
        """The form as a body. A `model` that is not empty replaces the client's."""
        delimiter = f"--{self._boundary}".encode(HEADER_CHARSET)
        lines: list[bytes | bytearray] = []
        for part, value in self._parts:
            headers = [": ".join(header).encode(HEADER_CHARSET) for header in part.headerlist]
            if model and part.name == "model":
                lines += [delimiter, MODEL_HEADER, b"", model.encode()]
            else:
                lines += [delimiter, *headers, b"", value]
        return b"\r\n".join([*lines, delimiter + b"--", b""])


def _parse(raw: bytes, boundary: str) -> list[tuple[MultipartSegment, bytearray]]:
    parts: list[tuple[MultipartSegment, bytearray]] = []
    with PushMultipartParser(
        boundary, max_segment_count=MAX_PARTS, header_charset=HEADER_CHARSET, strict=True
    ) as parser:
        for event in parser.parse(raw):
            if isinstance(event, MultipartSegment):
                parts.append((event, bytearray()))
            elif event:
                parts[-1][1].extend(event)
    return parts
