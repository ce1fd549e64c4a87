"""Recognise the files that probably hold credentials, and read the secrets in them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from cuecard.base.files import MIB, Unreadable, read_bytes, read_text
from cuecard.base.redaction import (
    is_secret_name,
    private_key_lines,
    secret_values,
    url_passwords,
    with_escapes,
)

_NAMES = frozenset(
    {
        *(".dev.vars", ".envrc", ".flaskenv", ".secrets", "local.settings.json"),
        *(".dockercfg", ".git-credentials", ".htpasswd", ".my.cnf", ".netrc", "_netrc", ".pgpass"),
        *(".npmrc", ".pypirc", ".s3cfg", ".terraformrc", ".vault-token", ".vault_pass", "kubeconfig"),
        *(".credentials.json", "credentials.json", "credentials.yaml", "credentials.yml"),
        *("client_secret.json", "credentials.tfrc.json", "service-account.json", "service_account.json"),
        *("secrets.json", "secrets.properties", "secrets.toml", "secrets.yaml", "secrets.yml"),
        *("id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk", "id_rsa"),
    }
)
_SUFFIXES = (
    *(".env", ".jks", ".kdbx", ".key", ".keystore", ".p12", ".p8", ".pem", ".pfx", ".ppk"),
    *(".auto.tfvars", "terraform.tfvars", ".tfstate"),
)
_PATHS = (
    *("/.cargo/credentials", "/.cargo/credentials.toml", "/.claude/settings.local.json", "/.codex/auth.json"),
    *("/.composer/auth.json", "/.config/gh/hosts.yml", "/.docker/config.json", "/.gem/credentials"),
    *("/.git/config", "/.kube/config"),
)
_FOLDERS = ("/.aws/", "/.azure/", "/.config/gcloud/", "/.gnupg/", "/.ssh/", "/mcp-credentials/")
_ENV_STARTS = (".env.", ".env-", ".env_")
_BACKUPS = ("~", ".backup", ".bak", ".copy", ".old", ".orig", ".save", ".swp", ".tmp")
# A word in an environment file's name which says that its values are placeholders.
_PLACEHOLDER_WORDS = ("default", "defaults", "dist", "example", "sample", "schema", "template", "tpl")
# The user's files of credentials that programs are likely to print from.
HOME_FILES = (
    *(".env", ".git-credentials", ".netrc", ".npmrc", ".pgpass", ".pypirc", ".vault-token"),
    *(".aws/credentials", ".cargo/credentials.toml", ".config/gh/hosts.yml", ".docker/config.json"),
)
_HINTS = (
    *("/.", "/_", ".env", ".key", ".p8", ".pem", ".tf"),
    *("secret", "credential", "settings", "account", "id_", "kubeconfig"),
)
_HINT = re.compile("|".join(map(re.escape, _HINTS))).search
_KEY_FILE_LIMIT = 32 * 1024
_KEY_FILE = (
    rb"\A(?:\xef\xbb\xbf)?\s*(?:-----BEGIN |Bag Attributes|\{)(?s:.*)PRIVATE KEY(?: BLOCK)?-----"
    rb"|\APuTTY-User-Key-File|(?m:^AGE-SECRET-KEY-1)"
)
_NAME = r"""(?<![\w.$-])([\w.-]{1,80})["']?[^\S\n]*[=:][^\S\n]*|\b(password)[ \t]+(?![=:])"""
# In double quotes, in single ones, or bare. What follows a bare word may be more of it, or another entry.
_VALUE = (
    r'"((?:[^"\\]|\\.){0,8000})"'
    r"|'([^']{0,8000})'"
    r"|(?!\{(?:\W|\w+:)|\[[\s\"'{\[\]])((?:(?!,\")\S)+)(?=(.{0,200}))"
)


def is_likely_secret(path: str) -> bool:
    """Say whether `path` is named like a file of credentials, such as `.env`, or like a backup of one.

    The disk is not read. To judge a link, pass its own path and then its target.
    """
    # Lower case, because `.ENV` opens `.env` on macOS.
    whole = "/" + os.path.normpath(path).lower()
    folder, _, name = whole.rpartition("/")
    unsaved = re.fullmatch(r"#(.+)#|\.(.+)\.sw[op]", name)  # where Emacs and Vim keep a file's new text
    if unsaved and is_likely_secret(f"{folder}/{unsaved[1] or unsaved[2]}"):
        return True
    if name.startswith(_ENV_STARTS) or name.endswith(".env"):
        return {*re.split(r"[.\-_~]", name)}.isdisjoint(_PLACEHOLDER_WORDS)
    if name.endswith(".pub"):
        return False
    if name in _NAMES or whole.endswith(_SUFFIXES + _PATHS) or any(each in whole + "/" for each in _FOLDERS):
        return True
    if name.endswith(_BACKUPS) or name.rpartition(".")[2].isdecimal():
        original = name[:-1] if name.endswith("~") else name.rpartition(".")[0]
        return bool(original.strip(".")) and is_likely_secret(f"{folder}/{original}")
    return False


def may_be_secret(name: str) -> bool:
    """Rule out most names at a glance, for a search of many. `is_likely_secret` judges the rest."""
    return bool(_HINT(f"/{name.lower()}"))


def hinted_names(listing: bytes) -> set[str]:
    """Do as `may_be_secret` does, for names that each end with a NUL. It is far quicker on many."""
    lower, names = b"/" + listing.lower().replace(b"\0", b"/"), set()
    for hint in _HINTS:
        for found in re.finditer(re.escape(hint.encode()), lower):
            at = found.end() - 2
            names.add(os.fsdecode(listing[listing.rfind(b"\0", 0, at) + 1 : listing.find(b"\0", at)]))
    return names


def is_private_key(path: Path | str) -> bool:
    """Say whether a file is a private key, or JSON with one, whatever its name. Source code is neither."""
    try:
        data = read_bytes(path, _KEY_FILE_LIMIT)
    except Unreadable:
        return False
    return (b"KEY" in data or b"PuTTY" in data) and bool(re.search(_KEY_FILE, data))


def is_secret_file(path: Path | str) -> bool:
    """Say whether a file, or the target of a link, is named like a secret or is a private key."""
    if "\0" in str(path):
        return False
    return is_likely_secret(str(path)) or is_likely_secret(os.path.realpath(path)) or is_private_key(path)


def holds_secret(path: Path | str) -> bool:
    """Say whether a file that is named like a secret really holds one, as most `.npmrc` files do not.

    One that cannot be read as text counts, and so does one whose name says that this is all it holds.
    """
    if re.search("secret|credential|passwd|tfstate", os.path.basename(path).lower()) or is_private_key(path):
        return True
    try:
        text = read_text(path, MIB).text
    except Unreadable:
        return True
    return bool(secrets_in(text, path) or url_passwords(text)) or "PRIVATE KEY" in text


def secrets_in(text: str, path: Path | str) -> set[str]:
    """Return the secrets in a file of credentials, written as `.env`, INI, YAML, TOML or JSON."""
    values: list[str] = []
    if os.path.basename(path) == ".pgpass":
        values += (line.split(":", 4)[-1] for line in text.splitlines())
    elif re.fullmatch(r"\s*[\w+/.-]{16,}=*\s*", text):  # the file is one token, as `master.key` is
        values.append(text)
    return with_escapes(values) | secret_values(_entries(text)) | _known_by_shape(text)


def secrets_of_variables(env: Mapping[str, str]) -> set[str]:
    in_json = (entry for value in env.values() if value.startswith("{") for entry in _entries(value))
    return secret_values([*env.items(), *in_json]) | _known_by_shape("\n".join(env.values()))


def _known_by_shape(text: str) -> set[str]:
    lines = {line[0] for line in private_key_lines(text) if len(line[0]) >= 16}
    return lines | with_escapes(url_passwords(text))


def _entries(text: str) -> Iterator[tuple[str, str]]:
    """Yield each reading of the entries that are named like secrets, since the formats differ a little."""
    next_entry, value_at, position = re.compile(_NAME).search, re.compile(_VALUE).match, 0
    while entry := next_entry(text, position):
        name, position = entry[1] or entry[2], entry.end()
        if is_secret_name(name) and (value := value_at(text, position)):
            position = value.end()
            double, single, word, rest = value.groups("")
            readings = [double, re.sub(r"\\(.)", r"\1", double), single, word, word.rstrip(",;}")]
            readings += re.findall(r"^(\S+?)[;&][\w ]+=", word + rest)  # in a connection string
            if entry[1]:
                readings.append(word + rest.partition(" #")[0])
            yield from ((name, reading) for reading in readings if reading)


def name_patterns() -> Iterator[tuple[str, bool]]:
    """Yield the names as git's patterns, each with whether it is a secret's. The last match counts."""
    for pattern in (*sorted(_NAMES), *(f"*{each}" for each in _SUFFIXES), *(f"**{each}" for each in _PATHS)):
        yield from ((pattern + ending, True) for ending in ("", *_BACKUPS))
    yield from ((f"**{folder}**", True) for folder in _FOLDERS)
    yield from ((f"{start}*", True) for start in _ENV_STARTS)
    for word in _PLACEHOLDER_WORDS:
        yield from ((f".env*[-._]{word}", False), (f".env[-._]{word}.*", False), (f"*{word}.env", False))
