import pytest

from cuecard.base.secret_files import is_likely_secret


@pytest.mark.parametrize(
    "path",
    [
        ".env",
        "/app/.env.local",
        "api/prod.env",
        ".ENV",
        "certs/server.key",
        ".git/config",
        "a/../.git//config",
        "/home/u/.ssh/work",
        "/home/u/.aws",
        "id_ed25519",
        ".npmrc",
        "#.env#",
        "config/#secrets.yml#",
        "config/.secrets.yml.swp",
    ],
)
def test_files_of_credentials_are_recognised(path):
    assert is_likely_secret(path)


@pytest.mark.parametrize(
    "path",
    [
        ".env.example",
        ".env.local.sample",
        "example.env",
        "src/env.py",
        "environment.yml",
        "config",
        ".git/HEAD",
        "/home/u/.ssh/id_rsa.pub",
        "keys.py",
        "#.env.example#",
        ".keys.py.swp",
        ".env/lib/site.py",
        ".ssh/../notes.md",
    ],
)
def test_ordinary_files_are_not(path):
    assert not is_likely_secret(path)
