"""Images from files, in the formats that every API takes."""

import binascii
import re

from cuecard.models.messages import Image

IMAGE_LIMIT = 3_750_000  # bytes; 5 MB once in base64, the strictest provider's limit
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def image_from(data: bytes) -> Image | None:
    """None if this is no such image. Raises ValueError, with the reason, if it is too large to send."""
    if not data.startswith((b"\x89", b"\xff", b"GIF", b"RIFF")):
        return None
    for mime_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            if len(data) > IMAGE_LIMIT:
                raise ValueError(f"is an image of {len(data):,} bytes, over the limit of {IMAGE_LIMIT:,}")
            return Image(binascii.b2a_base64(data, newline=False).decode(), mime_type)
    return None
