"""Images from the client. One that a provider would reject must not get into the conversation."""

from cuecard.hosts.rpc.frames import Refusal
from cuecard.models.messages import Image
from cuecard.runtime.images import checked_image


def client_image(data: str, name: str) -> Image:
    try:
        return checked_image(data)
    except ValueError as reason:
        raise Refusal(f"{name} {reason}") from None
