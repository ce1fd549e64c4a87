"""The log holds each image once, and its messages hold only the image's id."""

from collections.abc import Callable

from msgspec.structs import replace

from cuecard.models.messages import Image, Message, Text

_LOST = "[This image was lost from the session log.]"


def swap_images(message: Message, swap: Callable[[str], str | None], note: str = _LOST) -> Message:
    """Change each image's data for its id, or back. One that `swap` has nothing for becomes the note."""
    if not any(isinstance(part, Image) for part in message.content):
        return message

    def swapped(image: Image) -> Image | Text:
        data = swap(image.data)
        return replace(image, data=data) if data else Text(note)

    return replace(message, content=tuple(swapped(p) if isinstance(p, Image) else p for p in message.content))
