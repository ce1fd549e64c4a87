import pytest

from cuecard.models.client import Client
from support.conversations import Chat, mock_model
from support.server import APIS, ModelServer


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def client():
    client = Client({})
    yield client
    await client.aclose()


@pytest.fixture
def chat_on(box, server, client):
    """Start a conversation on an API, with a model's fields as in models.yml."""
    return lambda api, **fields: Chat(client, mock_model(box, server, api, **fields))


@pytest.fixture
def chat(chat_on, api):
    return chat_on(api)
