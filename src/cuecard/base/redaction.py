"""What counts as a secret, and how one is found in a text. `workspace.secrets` gathers a session's."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar, cast

Json = TypeVar("Json")

HIDDEN_KEY = "[key hidden]"  # what the model sees in place of a secret

_KEY_NAME = r"(?i)key|token|secret|pass|auth|credential|cookie|(?<![a-z])pat(?![a-z])"
_MODEL_TOKENS = ("ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_AD_TOKEN")
_SHORTEST = 4  # anything shorter turns up everywhere by chance
_LONG = 8  # a shorter value may be a setting, or lie within a longer word by chance
# What short settings look like: words, a number with its unit, a version, or a standard's name.
_SHORT_SETTING = (
    r"(?:(?:[A-Z]?[a-z]+){1,2}|[A-Z]+)(?:[-_./: ]+[A-Za-z]+)*|.*\s.*"
    r"|(?i:[-+v]?\d[\d.,:/_-]*(?:ms|sec|min|hr|days?|[smhdwy%]|[kmg]i?b?)?)"
    r"|(?i:(?:aes|argon|base|[ehpr]s|ed|md|oauth|pbkdf|rsa|sha|tls|utf|x)-?\d[\d.]*(?:id)?)"
)
# Not within a word, though after an escape such as `\n`, a colour's code, or an option such as mysql's `-p`.
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%[\dA-F]{2})|(?<=\dm)|(?<=\s-\w))"
_END = 12  # the characters by which the start or the end of a value is known
_PLAIN_WORD = r"[A-Z]?[a-z]{1,13}|[A-Z]{1,14}"
_STAND_IN_WORDS = "any api dummy empty fake here key lm local needed no none not required sk studio your"
_EXAMPLE_WORDS = f"{_STAND_IN_WORDS} change db dev example me my pass password secret test token user"

_SECRET_WORDS = "authorization cookie credential credentials key keys pass passphrase pat pw pwd salt secrets"
_SECRET_ENDINGS = ("accesskey", "apikey", "passwd", "password", "privatekey", "secret", "secretkey", "token")
# A name that ends in one of these tells about a secret, and does not hold it.
_ABOUT_WORDS = (
    "algorithm arn audience backend dir domain email encoding endpoint env expiry file format hasher header "
    "helper host id issuer location method mode name path pattern prefix provider regex region scheme scope "
    "sock store ttl type uri url user username var version"
)
# People choose these, so they may be words. A key is generated, so `SORT_KEY=created_at` is none.
_CHOSEN = r"(?i)pass|pw|secret(?!.?id$)|salt|token$"
_WORDS = r"[a-z]{1,13}(?:[-_./: ]+[a-z]{1,13})*"
# Such as sessionId. More words than two may be a passphrase.
_NAME_IN_CODE = r"(?:[a-z]{2,13}(?:[A-Z][a-z]{2,12}|Id)?|v\d{1,2})"
_NAMES_IN_CODE = rf"{_NAME_IN_CODE}(?:[-_./:]{_NAME_IN_CODE})*"
_PASSWORD_NAME = r"(?i)(?:password|passwd|pwd|(?<![a-z])pass)$"
_NOT_A_VALUE = (
    r"\$[A-Za-z_]+|.*(\$[{(]|\{\{|%\(\w+\)s).*|[#%]?[{<].*[}>]|%s"  # ${NAME}, {{ name }}, <password>
    r"|\[(?:[\s\"'{\[].*|[A-Z _-]*)\]"  # a list, or [REDACTED]
    r"|(?i:\[[a-z _-]{0,40}(?:pass|secret|key|token|your|hidden)[a-z _-]{0,40}\])"  # [your-password]
    r"|[~.]+/.*|/[a-z/_.-]*"  # a path
    r"|(.)\2*|\d{1,11}|\d{1,5}[,;|].*"  # xxxxxxxx, a short number, or a port and then another field
)
_SETTING = r"(?<![^?&;, ])([\w-]{1,80})=([^&;,\s\"']+)"
_IN_URL = r"://(?:[^\s/:@\"'<>]{0,256}:([^\s/?#\"'<>`]{1,512})|([\w-]{20,512}))@[\w\[$]"
_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:(?!-----[BE]).){0,16000})"
# A run of base64, without the "n" of an escaped line end or the "+" of a diff.
_BASE64 = r"(?<!\\)(?!(?<=\n)\+)[\w+/]+=*"


def is_key_variable(name: str) -> bool:
    """Say whether a variable holds a key, which a server that cuecard starts does not inherit."""
    return name.endswith("_API_KEY") or name in _MODEL_TOKENS


def named_like_keys(named: Iterable[tuple[str, str]]) -> list[str]:
    """Return the values of the headers, variables or parameters whose names suggest a key."""
    return [value for name, value in named if re.search(_KEY_NAME, name)]


def query_of(url: str) -> list[tuple[str, str]]:
    """List the parameters as they are written, since that is how one would turn up in an error."""
    return re.findall(r"[?&]([^=&]+)=([^&]+)", url)


def to_hide(values: Iterable[str]) -> list[str]:
    """List each value, and the KEY of "Bearer KEY". The longest come first, since one may hold another."""
    texts = {text for value in values for text in (value, value.rpartition(" ")[2])}
    kept = (text for text in texts if _stands_out(text) and not _is_plain(text, _STAND_IN_WORDS))
    return sorted(kept, key=len, reverse=True)


def _stands_out(value: str) -> bool:
    """Say whether a value is long, or else is like `x7!kQ2` and unlike a setting."""
    if len(value) >= _LONG:
        return True
    bare = value.strip("\"'()[]{},.:;")
    return len(bare) >= _SHORTEST and not re.fullmatch(_SHORT_SETTING, bare)


def may_hold_secret(text: str) -> bool:
    return any(_stands_out(word[0]) for word in re.finditer(r"\S{4,}", text))


def _is_plain(text: str, stand_ins: str) -> bool:
    """Say whether a value is a word, or what people write where no key is needed, such as `lm-studio`."""
    return bool(re.fullmatch(_PLAIN_WORD, text)) or {*re.split("[-_ ]", text.lower())} <= {*stand_ins.split()}


def hide(keys: Iterable[str], text: str) -> str:
    for key in keys:
        if word := _as_word(key):
            text = re.sub(word, HIDDEN_KEY, text)
        else:
            text = text.replace(key, f":{HIDDEN_KEY}@" if key[0] + key[-1] == ":@" else HIDDEN_KEY)
    return text


def holds(text: str, value: str) -> bool:
    """Say whether `hide` would find a value in a text."""
    return value in text and (not (word := _as_word(value)) or bool(re.search(word, text)))


def _as_word(value: str) -> str:
    """Return the pattern for a value that a hash may hold by chance, and so counts only as a whole word."""
    return rf"(?={value}){_WORD_START}{value}(?![^\W_])" if len(value) < _LONG and value.isalnum() else ""


def hide_within(value: Json, redact: Callable[[str], str]) -> Json:
    """Redact each string of a JSON value."""
    hidden: Any = value
    if isinstance(value, str):
        hidden = redact(value)
    elif isinstance(value, dict):
        hidden = {key: hide_within(item, redact) for key, item in value.items()}
    elif type(value) in (list, tuple):
        hidden = type(hidden)(hide_within(item, redact) for item in hidden)
    return cast(Json, hidden)


# Secrets that are known by their names


def is_secret_name(name: str) -> bool:
    """Judge a name by its whole words, so that `DB_PASS` counts and `GIT_AUTHOR_NAME` does not."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_public = "public" in words or "publishable" in words
    if not words or is_public or name == "PWD" or name.startswith("GIT_CONFIG_KEY_"):
        return False
    if words[-1] in ("auth", "webhook") or words[-2:] in (["webhook", "url"], ["secret", "id"]):
        return True
    is_named = any(word in _SECRET_WORDS.split() or word.endswith(_SECRET_ENDINGS) for word in words)
    return is_named and words[-1] not in _ABOUT_WORDS.split()


def secret_values(named: Iterable[tuple[str, str]]) -> set[str]:
    """Return the secrets among named values, and in the settings within one, such as a connection string."""
    values, numbers = [], set()
    for outer in set(named):
        for name, value in (outer, *re.findall(_SETTING, outer[1])):
            if not is_secret_name(name):
                continue
            bare = value.strip()
            if re.search(_PASSWORD_NAME, name) and _is_chosen_number(bare):
                numbers.add(bare)
            elif re.search(_CHOSEN, name) or not (is_words(bare) or re.fullmatch(_NAMES_IN_CODE, bare)):
                values.append(value)
    return with_escapes(values) | numbers


def _is_chosen_number(value: str) -> bool:
    """Tell a password such as `839201` from the numbers that any code has, such as `123456` or `100000`."""
    return bool(re.fullmatch(r"[0-9]{6,11}", value)) and len(set(value)) > 2 and value not in "01234567890"


def with_escapes(values: Iterable[str]) -> set[str]:
    """Keep the values that could be secrets, and add their lines and how programs escape them."""
    texts = [value.strip() for value in set(values) if "PRIVATE KEY" not in value]
    if not texts:
        return set()
    from urllib.parse import quote, unquote

    found = set()
    for value in to_hide(texts + [line for text in texts for line in text.splitlines() if " " not in line]):
        if _could_be_secret(value) and not (value.startswith("/") and os.path.exists(value)):
            in_json = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            in_url = quote(value, safe="", errors="replace")
            found |= {value, repr(value)[1:-1], in_json, in_url, unquote(value)}
    return set(filter(_stands_out, found))


def is_words(value: str) -> bool:
    """Say whether a value reads as a name in code or a path would, such as `session_id` or `keys/jwt.pem`."""
    return bool(re.fullmatch(_WORDS, value))


def _could_be_secret(value: str) -> bool:
    return not (_is_plain(value, _EXAMPLE_WORDS) or re.fullmatch(_NOT_A_VALUE, value))


# Secrets that are cut short


def by_ends(values: Iterable[str]) -> dict[str, list[str]]:
    """Index values by their first characters, and by their last."""
    ends: dict[str, list[str]] = {}
    for value in values:
        if len(value) > _END:
            ends.setdefault(value[:_END], []).append(value)
            ends.setdefault(value[-_END:], []).append(value)
    return ends


def pieces(text: str, end: str, value: str) -> set[str]:
    """Find the starts or ends of a value in a text, such as pytest leaves on each side of its `...`."""
    found, text = set(), text.replace(value, "\0")
    for place in re.finditer(re.escape(end), text):
        if value.startswith(end):
            found.add(_shared_start(value, text[place.start() : place.start() + len(value)]))
        else:
            before = text[max(place.end() - len(value), 0) : place.end()]
            found.add(_shared_start(value[::-1], before[::-1])[::-1])
    return set(filter(_looks_generated, found))


def _shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 (these are not paths)


def _looks_generated(piece: str) -> bool:
    """Tell a key's own characters from what keys share, such as `sk-ant-api03-`."""
    runs = re.findall(r"[A-Za-z\d]{8,}", piece)
    return not all(re.fullmatch(r"(?>(?:[A-Z]?[a-z]{2,})+)\d*|[A-Z]+|\d+", run) for run in runs)


# Secrets that are known by their shapes


def url_passwords(text: str) -> set[str]:
    """Return the passwords in URLs, and the tokens that stand in a user's place.

    One that does not stand out comes as `:PASSWORD@`, since alone it may be part of anything.
    """
    if "@" not in text:
        return set()
    found = {password or token for password, token in re.findall(_IN_URL, text) if not is_words(token)}
    return {_as_sought(value) for value in found if _could_be_secret(value)}


def hide_in_urls(passwords: Collection[str], text: str) -> str:
    """Hide these passwords in one pass, however many there are."""

    def hidden(url: re.Match[str]) -> str:
        start, end = url.span(1 if url[1] else 2)
        if _as_sought(text[start:end]) not in passwords:
            return url[0]
        return text[url.start() : start] + HIDDEN_KEY + text[end : url.end()]

    return re.sub(_IN_URL, hidden, text) if passwords else text


def _as_sought(password: str) -> str:
    return password if _stands_out(password) else f":{password}@"


def private_key_lines(text: str) -> Iterator[re.Match[str]]:
    """Find the lines of each private key, also where they are quoted, numbered or cut short."""
    if "PRIVATE KEY" not in text:
        return
    base64 = re.compile(_BASE64, re.ASCII)
    for key in re.finditer(_PRIVATE_KEY, text):
        runs = list(base64.finditer(text, *key.span(1)))
        is_whole, has_lines = text.startswith("-----END ", key.end()), False
        for run in runs:
            # Code that only names the first and the last line has words between them, and these stay.
            is_mixed = run[0] not in (run[0].lower(), run[0].upper())
            is_encoded = is_mixed and bool(re.search(r"[\d+=]", run[0]))
            if is_encoded and len(run[0]) >= (16 if is_whole and len(runs) == 1 else 40):
                has_lines = True
                yield run
            elif has_lines and is_whole and run in runs[-3:] and (is_mixed or run[0].endswith("=")):
                yield run


def hide_private_keys(text: str, is_shown: Callable[[str], bool]) -> str:
    """Put the marker in place of each line of a key, so that the other lines keep their numbers."""
    pieces, start = [], 0
    for line in private_key_lines(text):
        if not is_shown(line[0]):
            pieces += [text[start : line.start()], HIDDEN_KEY]
            start = line.end()
    return "".join([*pieces, text[start:]]) if pieces else text


class Finder:
    """Finds which of many values a text holds, in a time that hardly grows with their number.

    The text is read as numbers of four bytes. A value can start at four places within such a number, and is
    searched for only if the text has all the numbers that it would then make. A value of under seven bytes
    may make none, and is always searched for.
    """

    _FEW = 20  # searching for each of so few is quicker

    def __init__(self, values: Collection[str]) -> None:
        self._unindexed = {value for value in values if len(value) < 7 or len(values) <= self._FEW}
        self._by_first: dict[int, list[tuple[str, list[int]]]] = {}
        self._numbers: set[int] = set()
        for value in set(values) - self._unindexed:
            for start in range(4):
                numbers = list(self._as_numbers(value, start))
                self._by_first.setdefault(numbers[0], []).append((value, numbers))
                self._numbers.update(numbers)

    def find(self, text: str) -> set[str]:
        likely = set(self._unindexed)
        if self._numbers:
            held = self._numbers.intersection(self._as_numbers(text))
            started = (each for number in held for each in self._by_first.get(number, ()))
            likely |= {value for value, numbers in started if held.issuperset(numbers)}
        return {value for value in likely if value in text}

    @staticmethod
    def _as_numbers(text: str, start: int = 0) -> Iterable[int]:
        data = memoryview(text.encode(errors="surrogatepass"))[start:]
        return data[: len(data) // 4 * 4].cast("I")
