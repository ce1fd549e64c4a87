"""Images from the client. One that a provider would reject must not get into the conversation."""

import binascii

from cuecard.hosts.rpc.frames import Refusal
from cuecard.models.messages import Image
from cuecard.runtime.images import image_from


def checked_image(data: str, name: str) -> Image:
    """Its type comes from its bytes, whatever the client called it."""
    try:
        decoded = binascii.a2b_base64("".join(data.split()), strict_mode=True)
    except ValueError:
        raise Refusal(f"{name}: `data` must be plain base64, with no `data:` prefix") from None
    try:
        image = image_from(decoded)
    except ValueError as error:
        raise Refusal(f"{name} {error}") from None
    if not image:
        raise Refusal(f"{name} is not a PNG, JPEG, GIF or WebP image")
    return image
