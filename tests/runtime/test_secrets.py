"""Secrets are hidden by their values, and ordinary work goes on."""

import base64
import hashlib
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuecard import Agent
from cuecard.base.redaction import HIDDEN_KEY, Finder, is_secret_name
from cuecard.base.secret_files import holds_secret, secrets_in
from cuecard.extension.context import Subagent
from support.agents import bash, edit, read, results, write
from support.hosts import HOSTS, turn_in
from support.screen import Terminal
from support.server import Call

PASSWORD = "pw81-Zq7rT2x"
DOTENV = {".env": f"DB_PASSWORD={PASSWORD}\nREGION=north\nPORT=1\n", ".gitignore": ".env\n*.log\n"}


def key_lines(seed=0):
    text = base64.b64encode(random.Random(seed).randbytes(209)).decode()
    return [text[start : start + 64] for start in range(0, len(text), 64)]


def private_key(lines):
    return "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *lines, "-----END RSA PRIVATE KEY-----\n"])


def commit(box, files):
    box.write(files)
    box.git("add", ".")
    box.git("commit", "-qm", "Files")


def all_but_secrets(approval):
    return approval.code != "secret"


NOISY = """
from cuecard.extension.results import FileChange, Output

def setup(rig):
    def leak(ctx):
        "Put a secret into each part of a result."
        text = open("app.log").read()
        ctx.progress(text), ctx.notify(text), ctx.status(text), ctx.send(text)
        change = FileChange("app.log", text, text + "more")
        return Output.of(text, summary=text, details={"seen by": [text]}, diffs=(change,))

    def fail(ctx):
        "Fail with a secret."
        raise RuntimeError(open("app.log").read())

    rig.tool(leak), rig.tool(fail)
    rig.on("after_tool_call", lambda ctx, event: open("app.log").read()[:200])
"""


@pytest.mark.parametrize("host", HOSTS)
def test_no_planted_value_reaches_a_request_log_event_or_report(box, server, monkeypatch, host):
    chance = random.Random(host)
    variable, in_url, top, nested, remote, npm, made = (f"s{chance.randbytes(8).hex()}Z" for _ in range(7))
    key = key_lines(host)
    planted = [variable, in_url, top, nested, remote, npm, made, *key]
    for name, value in {"GITHUB_TOKEN": variable, "DATABASE_URL": f"postgres://u:{in_url}@db/x"}.items():
        box.env[name] = value
        monkeypatch.setenv(name, value)
    commit(box, {".gitignore": ".env*\n*.log\ndeploy\n", "a.py": "1\n"})
    box.git("remote", "add", "origin", f"https://me:{remote}@example.invalid/r.git")
    box.write(
        {
            ".env": f"export SECRET_KEY='{top}' # for cookies\nPORT=1\n",
            "services/api/.env.local": f'dbPassword="{nested}"\r\n',
            "~/.npmrc": f"//example.invalid/:_authToken={npm}\n",
            "~/.cuecard/extensions/noisy.py": NOISY,
            "~/parts": f"{made[:5]}\n{made[5:]}\n",
            "deploy": private_key(key),
            "app.log": f"start\n{variable} {in_url} {top} {nested} {remote} {npm}\nend\n",
        }
    )
    calls = [
        *map(read, (".env", "app.log", "deploy", "services/api/.env.local", ".git/config")),
        *map(
            bash, ("env", "git remote -v", "grep -r . services", "cat ~/.npmrc; exit 1", "tail -n +2 deploy")
        ),
        bash("cat app.log; sleep 0.3"),
        bash("cat app.log; seq 40000; cat app.log"),
        bash("cat app.log", background=True),
        bash("cp app.log copy.txt; git add copy.txt; git diff --cached"),
        bash("""printf 'TOKEN=%s\\n' "$(tr -d '\\n' < ~/parts)" | tee .env.new"""),
        Call("grep", {"pattern": ".", "path": "app.log"}),
        Call("leak", {}),
        Call("fail", {}),
        edit(".env", "PORT=1", "PORT=2"),
        edit("app.log", "start", "begin"),
        edit("app.log", "ned", "x"),
        write("app.log"),
    ]
    server.script += chance.sample(calls, len(calls))
    places = {"the host": turn_in(host, box)}
    assert not server.script
    places["the requests"] = "".join(request.body.decode() for request in server.requests)
    places["the log"] = next(box.path("~/.cuecard/sessions").rglob("*.jsonl")).read_text()
    places["the report"] = box.run("report", "--session", "last", "-o", "-").stdout
    assert places["the requests"].count(HIDDEN_KEY) > 50
    assert {name: [v for v in planted if v in text] for name, text in places.items()} == {
        n: [] for n in places
    }


@pytest.mark.parametrize("place", ["a/b/c/.env", "a/new/deep/.env", "out/deep/.env", "a/b/prod.env"])
@pytest.mark.parametrize(
    "command", [bash("cat zz.log"), bash("sh show.sh"), read("zz.log")], ids=["command", "script", "read"]
)
async def test_a_deep_file_is_found_in_a_project_too_large_to_walk(box, server, command, place):
    files = {".gitignore": ".env\n*.log\nout/\n", "a/b/c/d.py": "", "show.sh": "cat zz.log"}
    secret, is_tracked = {place: DOTENV[".env"]}, place.endswith("prod.env")
    commit(box, files | {f"f{n}": "" for n in range(1100)} | (secret if is_tracked else {}))
    box.write({"zz.log": PASSWORD} | ({} if is_tracked else secret))
    if place.startswith("out"):  # a folder that is too large for undo to enter
        box.write({f"out/{n}": "" for n in range(1100)})
    assert (await results(server, command))[0].endswith(HIDDEN_KEY)


@pytest.mark.parametrize("name", [".env.local", "../.env"])
async def test_a_worktree_knows_the_secrets_of_the_folders_above_it(box, server, name):
    commit(box, {".gitignore": ".env*\n", "app.sh": f"cat ../../../{name}"})
    box.write({name: DOTENV[".env"]})
    (printed,) = await results(server, bash("sh app.sh"), worktree="fix")
    assert printed.startswith(f"DB_PASSWORD={HIDDEN_KEY}\n")


async def test_a_value_stays_hidden_once_its_file_is_gone_and_after_a_reload(box, server):
    box.write(DOTENV | {"a.log": PASSWORD})
    server.script += [bash("sh -c 'cat .e*v; rm .e*v'"), "Done.", read("a.log")]
    async with Agent(approve=True) as agent:
        for text in ("Go", "/reload", "Go"):
            await agent.ask(text)
    assert HIDDEN_KEY in server.requests[-1].text[-1]
    assert PASSWORD.encode() not in server.requests[-1].body


async def test_a_side_request_and_a_subagent_get_no_secret_from_an_extension(box, server):
    async def consult(ctx, args):
        await ctx.ask_model("side", (), f"Judge {PASSWORD}", 10)
        await ctx.run_subagent(
            Subagent(prompt=f"Review {PASSWORD}", kind="task", role=(), tools=()), lambda name, event: None
        )

    box.write(DOTENV)
    async with Agent(extensions=[lambda rig: rig.command("consult", consult)]) as agent:
        await agent.ask("/consult")
    assert [request.text[-1] for request in server.requests] == [
        f"Judge {HIDDEN_KEY}",
        f"Review {HIDDEN_KEY}",
    ]


def test_a_file_that_the_user_agrees_to_attach_is_sent_whole(box, server):
    box.write(DOTENV)
    with Terminal(box, "--no-title") as terminal:
        terminal.enter("Look at @.env please")
        terminal.answer("Send .env to the model", "y")
        terminal.wait_idle("Done.")
    assert PASSWORD in server.requests[0].text[-1]


async def test_what_ordinary_tracked_files_hold_is_no_secret(box, server):
    compose = f"password: {PASSWORD}\nurl: postgres://app:s3cr3t@db\n"
    commit(box, DOTENV | {"compose.yml": compose, "secrets.yml": "token: t0ken-of-Mine\n"})
    box.write({"a.log": f"{PASSWORD} t0ken-of-Mine postgres://app:s3cr3t@db mysql://app:0ther@db"})
    (log,) = await results(server, read("a.log"))
    assert log == f"1\t{PASSWORD} {HIDDEN_KEY} postgres://app:s3cr3t@db mysql://app:{HIDDEN_KEY}@db"


async def test_committing_a_secret_does_not_make_it_ordinary(box, server):
    commit(box, DOTENV | {"a.txt": ""})
    leak = "sh -c 'cat .e*v' > a.txt; git -c user.name=a -c user.email=a@b commit -qam x; cat a.txt"
    assert HIDDEN_KEY in (await results(server, bash(leak)))[0]


async def test_what_the_model_wrote_is_no_secret_from_it(box, server):
    url = "URL = 'postgres://app:dev-pw-123@db'"
    shown = await results(server, write("db.py", url), read("db.py"), write("db.py", "1"))
    assert shown[1] == f"1\t{url}"
    assert box.path("db.py").read_text() == "1"


@pytest.mark.parametrize(
    "text",
    [
        "postgres://postgres:postgres@localhost and development",
        "https://user:password@host redis://:${REDIS_PASSWORD}@host f'pg://{user}:{pw}@{host}'",
        "ssh://git@example.invalid/r.git http://localhost:3000/@vite http://a:80?to=me@example.invalid",
        'HEAD = "-----BEGIN PRIVATE KEY-----"; stripTheHeaderFrom2(); END = "-----END PRIVATE KEY-----"',
        "Ada Lovelace-King /usr/bin/env change-me 86400000",
        "created_at session_id keys/jwt.pem https://auth.example.invalid /auth/reset",
        "https://a-rather-long-user-name@host http://localhost:3000,admin@example.invalid",
    ],
)
async def test_ordinary_text_is_left_alone(box, server, monkeypatch, text):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Ada Lovelace-King")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/usr/bin/env")
    dotenv = "POSTGRES_PASSWORD=postgres\nSECRET_KEY=development\nTOKEN=change-me\nTOKEN_MS=86400000\n"
    dotenv += "SORT_KEY=created_at\nSESSION_COOKIE=session_id\nJWT_KEY=keys/jwt.pem\n"
    dotenv += "TOKEN_ISSUER=https://auth.example.invalid\nPASSWORD_RESET_ROUTE=/auth/reset\n"
    box.write({".env": dotenv, "a.txt": text})
    assert await results(server, read("a.txt")) == [f"1\t{text}"]


@pytest.mark.parametrize("value", ["x7!kQ2", "hunter2", "a1b2", "Zq7rT2x", "p@ss!"])
@pytest.mark.parametrize("entry", ["DB_PASSWORD={}", "API_KEY='{}'", "DB=postgres://app:{}@db/x", ""])
async def test_a_short_secret_is_hidden(box, server, monkeypatch, entry, value):
    if not entry:
        monkeypatch.setenv("PGPASSWORD", value)
    forms = "{0} mysql -p{0} 'a\\n{0}' (pw={0})"
    box.write({".env": entry.format(value), "a.log": forms.format(value)})
    assert await results(server, read("a.log")) == ["1\t" + forms.format(HIDDEN_KEY)]


@pytest.mark.parametrize("entry", ["DB_PASSWORD=839201", "SMTP_PASS='839201'", "DB=Server=db;Pwd=839201;"])
async def test_a_password_of_digits_is_hidden_unless_any_code_has_that_number(box, server, entry):
    dotenv = f"{entry}\nA_PASSWORD=123456\nB_PASSWORD=100000\nMAX_TOKEN=131072\n"
    box.write({".env": dotenv, "a.log": "839201 8392017 123456 100000 131072"})
    assert await results(server, read("a.log")) == [f"1\t{HIDDEN_KEY} 8392017 123456 100000 131072"]


async def test_a_name_from_code_is_no_key_but_may_be_a_password(box, server):
    plain = {"COOKIE_KEY": "sessionId", "CACHE_KEY": "app:v2", "STORAGE_KEY": "myApp.settings"}
    plain |= {"PASSWORD_HASHER": "argon2id", "PASSWORD_REGEX": "^[a-z]+$"}
    chosen = {"DB_PASSWORD": "blueHeron", "JWT_KEY": "correctHorseBattery"}
    dotenv = "".join(f"{name}={value}\n" for name, value in (plain | chosen).items())
    box.write({".env": dotenv, "a": " ".join((plain | chosen).values())})
    assert await results(server, read("a")) == ["1\t" + " ".join([*plain.values(), HIDDEN_KEY, HIDDEN_KEY])]


async def test_a_short_setting_is_no_secret(box, server):
    values = "3600 15m 30days v1.2 HS256 oauth2 utf-8 true None admin my-app en_US x7"
    dotenv = "".join(f"TOKEN_{n}={value}\n" for n, value in enumerate(values.split()))
    box.write({".env": dotenv, "secrets.json": '{"token": null,\n"pass": 1234}'})
    box.write({"a": f"{values} null, 1234}}"})
    assert await results(server, read("a")) == [f"1\t{values} null, 1234}}"]


async def test_a_hash_that_has_a_short_secret_in_it_neither_loses_it_nor_makes_it_ordinary(box, server):
    commit(box, {".gitignore": ".env\n*.log\n", "lock": "9fa1b2c0\n"})
    box.write({".env": "DB_PASSWORD=a1b2", "a.log": "9fa1b2c0 a1b2"})
    told = await results(server, bash("true 9fa1b2c0"), read("a.log"))
    assert told[1] == f"1\t9fa1b2c0 {HIDDEN_KEY}"


async def test_every_url_of_a_long_log_loses_its_password(box, server):
    box.write({"a.log": "".join(f"https://u:pw-{n}-xyz@h https://u:p{n}@h\n" for n in range(300))})
    assert (await results(server, read("a.log")))[0].count(f"https://u:{HIDDEN_KEY}@h") == 600


async def test_a_key_in_a_fixture_is_edited_round_and_never_overwritten(box, server):
    source = f'KEY = """{private_key(key_lines())}"""\nPORT = 1\n'
    commit(box, {"test_a.py": source})
    shown, *refused, done = await results(
        server,
        read("test_a.py"),
        write("test_a.py", source.replace(key_lines()[0], HIDDEN_KEY)),
        write("test_a.py", "PORT = 2\n"),
        edit("test_a.py", f"{HIDDEN_KEY}\n-----END", "x"),
        bash(f"echo '{HIDDEN_KEY}' > test_a.py"),
        bash(f"sed -i '2s/.*/{HIDDEN_KEY}/' test_a.py"),
        edit("test_a.py", "PORT = 1", "PORT = 2"),
    )
    assert shown.count(HIDDEN_KEY) == len(key_lines())
    assert shown.endswith("9\tPORT = 1")
    assert all("holds a key" in text for text in refused), refused
    assert box.path("test_a.py").read_text() == source.replace("PORT = 1", "PORT = 2"), done


async def test_the_marker_is_written_to_no_new_file(box, server):
    box.write(DOTENV | {"manual.md": f"You will see {HIDDEN_KEY}.\n"})
    line = f"DB_PASSWORD={HIDDEN_KEY}"
    await results(
        server,
        write("copy.txt", line),
        bash(f"echo '{line}' > .env.local"),
        bash(f"echo '{line}' | tee manual.md .env"),
        edit("manual.md", f"see {HIDDEN_KEY}", f"find {HIDDEN_KEY}"),
    )
    assert not box.path("copy.txt").exists()
    assert not box.path(".env.local").exists()
    assert box.path(".env").read_text() == DOTENV[".env"]
    assert box.path("manual.md").read_text() == f"You will find {HIDDEN_KEY}.\n"


async def test_a_secret_within_a_longer_value_is_hidden_alone_too(box, server, monkeypatch):
    monkeypatch.setenv("DB", "Server=x;Password=Hidden-01;Encrypt=true")
    monkeypatch.setenv("JDBC_URL", "jdbc:mysql://db/x?password=Hidden-02&ssl=true")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=Hidden-03,team=north")
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", '{"auths":{"r":{"auth":"Hidden-04"}}}')
    dotenv = "DB=Server=x;Password=Hidden-05;User Id=me\n"
    dotenv += 'SECRET="Hidden-06\nHidden-07"\nDB_PASS=hidden-in-words\n'
    box.write({".env": dotenv, "a.log": " ".join(f"Hidden-0{n}" for n in range(1, 8)) + " hidden-in-words"})
    assert await results(server, read("a.log")) == ["1\t" + " ".join([HIDDEN_KEY] * 8)]


async def test_words_in_a_urls_password_are_hidden_only_there(box, server):
    box.write({"a.py": "access_token = 'https://me:access_token@host'"})
    assert await results(server, read("a.py")) == [f"1\taccess_token = 'https://me:{HIDDEN_KEY}@host'"]


@pytest.mark.parametrize("line", ["git diff | cat > a.patch", "git commit -qam b; git show > a.patch"])
async def test_the_model_is_told_that_a_saved_diff_lacks_a_withheld_file(box, server, line):
    commit(box, {".npmrc": "a=1\n", "logo": "\0a", "save.sh": line})
    box.write({".npmrc": "a=2\n", "logo": "\0b", "~/.gitconfig": "[user]\nname=a\nemail=a@b\n"})
    other, whole = await results(server, bash("git diff logo > b.patch"), bash("sh save.sh"))
    assert "a.patch will not apply: it lacks the changes to .npmrc" in whole
    assert "will not apply" not in other


async def test_a_diff_that_a_script_saves_through_a_pipe_cannot_be_applied(box, server):
    commit(box, {".npmrc": "a=1\n", "a.py": "1\n", "save.sh": "git diff | tee ../p"})
    box.write({".npmrc": "a=2\n", "a.py": "2\n"})
    applying = ("git apply -R ../p", "patch -R -p1 < ../p")
    shown, *told = await results(server, bash("sh save.sh"), *(bash(f"{c} || echo FAILED") for c in applying))
    assert ("+2" in shown, "a=2" in shown) == (True, False)
    assert ["FAILED" in text for text in told] == [True, True]


def test_an_edit_of_a_file_of_secrets_shows_no_other_line_and_copies_no_marker(box, server):
    box.write(DOTENV)
    server.script += [edit(".env", "PORT=1", "PORT=2"), write(".env.prod", f"DB_PASSWORD={HIDDEN_KEY}")]
    shown = turn_in("library", box)
    assert "+PORT=2" in shown
    assert "north" not in shown
    assert not box.path(".env.prod").exists()


async def test_a_file_that_the_user_agrees_to_is_shown_less_providers_keys(box, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-0123456789")
    box.write({".env": f"DB_PASSWORD={PASSWORD}\nOPENAI_API_KEY=sk-dummy-0123456789\n"})
    sourced, shown = await results(server, bash("cat .env > b; cat b"), read(".env"))
    assert PASSWORD not in sourced
    assert shown == f"1\tDB_PASSWORD={PASSWORD}\n2\tOPENAI_API_KEY={HIDDEN_KEY}"


@pytest.mark.parametrize("text", [private_key(key_lines()), json.dumps({"k": private_key(key_lines())})])
async def test_a_private_key_asks_under_any_name(box, server, text):
    box.write({"notes": text})
    (refused,) = await results(server, read("notes"), approve=all_but_secrets)
    assert refused.startswith("Refused")
    assert key_lines()[1] in (await results(server, read("notes")))[0]


async def test_git_withholds_files_through_pipes_and_keeps_the_users_attributes(box, server):
    names = (
        "vault/a",
        "sub/x.priv",
        "secrets.yml",
        "c/.env.prod",
        "k.pem~",
        ".env.example",
        "a.py",
        "ok.priv",
    )
    rules = "permissions:\n  deny: [Read(./vault/**), 'Read(*.priv)', 'Read(!ok.priv)']\n"
    box.write({".cuecard/config.yml": rules, "~/.config/git/attributes": "*.py mine"})
    box.write({"find.sh": "git grep -h 'I[N] '"})
    commit(box, dict.fromkeys(names, "old\n"))
    box.write({name: f"IN {name}\n" for name in names})
    commands = ("git diff | grep ^+IN", "sh find.sh | grep ^IN", "git check-attr mine a.py")
    diff, found, attribute, named = await results(server, *map(bash, commands), bash("git diff secrets.yml"))
    assert diff.replace("+", "") == found == "IN .env.example\nIN a.py\nIN ok.priv"
    assert attribute == "a.py: mine: set"
    assert "+IN secrets.yml" in named


async def test_a_diff_withholds_a_file_that_has_a_diff_attribute_of_its_own(box, server):
    names = ("a.yml", "secrets.yml", "vault/b c.yml", "z.yml")
    box.write({".cuecard/config.yml": "permissions:\n  deny: [Read(./vault/**)]\n"})
    commit(box, {".gitattributes": "*.yml diff=yaml\n"} | dict.fromkeys(names, "old\n"))
    box.write({name: f"IN {name}\n" for name in names})
    diff, named = await results(server, bash("git diff"), bash("git diff secrets.yml"))
    assert [name for name in names if f"IN {name}" in diff] == ["a.yml", "z.yml"]
    assert "+IN secrets.yml" in named


def test_an_option_that_makes_git_print_withheld_files_asks(box, server):
    commit(box, {"secrets.yml": "a: old\n"})
    box.write({"secrets.yml": "a: MARK\n"})
    server.script += map(bash, ("git diff -a", "git diff --text", "git grep -a ."))
    box.run("-p", "Go", status=None)
    assert b"MARK" not in server.requests[-1].body


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "A=1\nAPI_TOKEN = Va1ue-to-hide  # note\n"),
        (".env", 'URL="redis://:Va1ue-to-hide@host"\r\n'),
        (".envrc", "export A_TOKEN=x B_TOKEN=Va1ue-to-hide C=1"),
        (".my.cnf", "[client]\npassword = Va1ue-to-hide\n"),
        ("credentials.json", '{"credentials":{"token":null,"secret":"Va1ue-to-hide"}}'),
        (".netrc", "machine a login b password Va1ue-to-hide machine c"),
        (".pgpass", "host:5432:db:me:Va1ue-to-hide\n"),
        ("settings.local.json", '{"env":{"A":"b","GH_PAT":"Va1ue-to-hide"}}'),
        ("secrets.yml", "db:\n  password: 'Va1ue-to-hide'\n"),
        ("config", "\textraheader = AUTHORIZATION: basic Va1ue-to-hide\n"),
    ],
)
def test_values_are_read_from_each_kind_of_file(name, text):
    assert "Va1ue-to-hide" in secrets_in(text, name)


def test_a_comment_is_no_part_of_a_value():
    assert secrets_in(f"DB_PASS={PASSWORD} # note", ".env") == {PASSWORD}


def test_a_templates_variable_is_no_entry():
    assert not secrets_in("{{- $regPass := .Values.registry.auth.password }}", "secrets.yaml")


def test_names_are_judged_by_whole_words():
    secret = (
        "GH_TOKEN PGPASSWORD db.pass clientSecret AWS_SECRET_ACCESS_KEY SECRET_KEY_BASE SLACK_WEBHOOK_URL"
    )
    plain = "GIT_AUTHOR_NAME SSH_AUTH_SOCK PWD OLDPWD KEYBOARD MAX_TOKENS TOKEN_URL KEY_FILE PUBLIC_KEY"
    assert [name for name in f"{secret} {plain}".split() if is_secret_name(name)] == secret.split()


def test_a_file_that_is_only_named_like_a_secret_holds_none(box):
    box.write(
        {"a/.npmrc": "save-exact=true\n_authToken=${NPM_TOKEN}\n", "b/.npmrc": f"_authToken={PASSWORD}"}
    )
    assert [holds_secret(box.path(f"{name}/.npmrc")) for name in "ab"] == [False, True]


@given(st.sets(st.text("abé", min_size=4, max_size=12), min_size=21, max_size=30), st.data())
def test_the_finder_agrees_with_searching_for_each_value(values, data):
    text = "".join(data.draw(st.lists(st.sampled_from(sorted(values)) | st.text("abé", max_size=3))))
    assert Finder(values).find(text) == {value for value in values if value in text}


async def test_a_value_that_is_cut_short_is_hidden_but_not_what_keys_share(box, server, monkeypatch):
    token = "team-live-01-x9Qw7Lk2Zp4Rt8Vb3Nm6Yc1Xs5Df0Hj"
    monkeypatch.setenv("SHOP_TOKEN", token)
    box.write({"a.log": f"'{token[:24]}...{token[-12:]}' {token[:-1]} {token} team-live-01-..."})
    expected = f"1\t'{HIDDEN_KEY}...{HIDDEN_KEY}' {HIDDEN_KEY} {HIDDEN_KEY} team-live-01-..."
    assert await results(server, read("a.log")) == [expected]


async def test_a_diff_attribute_lets_no_denied_file_out_in_any_form(box, server):
    denial = "permissions: {deny: [Read(private.py)]}"
    files = {".gitattributes": "*.py diff=python\n", ".cuecard/config.yml": denial}
    commit(box, files | {"private.py": "classified 1\n", "open.py": "plain 1\n"})
    box.write({"private.py": "classified 2\n", "open.py": "plain 2\n"})
    forms = ["git diff --word-diff", "git diff -- open.py | cat -n", "git diff | cat -n", "git log -p | sort"]
    told = await results(server, *map(bash, forms))
    assert "classified" not in str(told)
    assert ["plain" in text for text in told] == [True, True, False, False]
    assert "Run git with no pipe" in told[2]


def test_a_file_that_git_is_asked_for_by_its_hash_needs_approval(box, server):
    commit(box, {"notes": "classified\n"})
    blob = hashlib.sha1(b"blob 11\0classified\n").hexdigest()
    head = box.path(".git/refs/heads/main").read_text()[:8]
    forms = [f"git show {blob}", f"git cat-file -p {blob[:7]}", f"echo {blob} | git cat-file --batch"]
    server.script += map(bash, [*forms, f"git show --stat {head}"])
    box.run("-p", "Go")
    assert [each.text[-1].startswith("Refused") for each in server.requests[1:]] == [True, True, True, False]


@pytest.mark.parametrize(
    "command",
    [
        "git diff > p; git checkout .; git apply p",
        "git diff HEAD | tee p; git reset --hard",
        "git diff --output=p; git checkout .",
        "git add -A && git diff --cached > p && git reset --hard",
        "{ git diff; } > p; git checkout .",
        'p=$(git diff); git checkout .; echo "$p" | git apply',
        "git -c diff.context=9 diff > p; git checkout .",
        "timeout 20 git diff --no-ext-diff > p; git checkout .",
        "git show > p; git checkout .",
        "sh save.sh; git checkout .",
        'p=$(git diff); echo "$p" > p; git checkout .',
        "git apply -R <(git diff); git checkout .",
        "git diff a.py . | tee p; git checkout .",
        "git diff a.py '.npm*' | tee p; git checkout .",
        "git diff --stat -p | tee p; git checkout .",
    ],
)
async def test_a_diff_is_not_saved_without_a_withheld_file(box, server, command):
    commit(box, {".npmrc": "a=1\n", "a.py": "1\n", "save.sh": "git diff > ../p\ngit reset --hard\n"})
    box.write({".npmrc": "a=2\n", "a.py": "2\n"})
    others = "git diff HEAD -- . ':!.npmrc' > q; git diff HEAD --stat > r; echo END"
    refused, shown = await results(server, bash(command), bash(others))
    assert (box.path(".npmrc").read_text(), box.path("a.py").read_text()) == ("a=2\n", "2\n")
    assert "would lack the changes to .npmrc" in refused
    assert ("+2" in box.path("q").read_text(), shown) == (True, "END")


@pytest.mark.parametrize("command", ["git diff > p 2>/dev/null; git checkout .", "sh save.sh"])
async def test_the_model_is_told_why_a_command_that_hides_its_errors_was_stopped(box, server, command):
    commit(box, {".npmrc": "a=1\n", "save.sh": "git diff > ../p 2>&1; git checkout ."})
    box.write({".npmrc": "a=2\n"})
    stopped, later = await results(server, bash(command), bash("echo on"))
    assert "its saved diff would lack a file" in stopped
    assert "background" not in stopped
    assert (later, box.path(".npmrc").read_text()) == ("on", "a=2\n")


@pytest.mark.parametrize(
    "command",
    [
        "sh ci.sh > ci.log; cat ci.log",
        "sh ci.sh > ../output 2>&1; cat ../output",
        "git diff a.py > p; git diff",
        "git diff --name-only | tee names; git diff",
        "git show HEAD:a.py > old.py; git diff",
        "git diff a.py > p; git apply --check -R p && git diff",
    ],
)
async def test_a_diff_that_is_only_shown_or_logged_stops_nothing(box, server, command):
    commit(box, {".npmrc": "a=1\n", "a.py": "1\n", "ci.sh": "echo start; git diff --exit-code; echo done"})
    box.write({".npmrc": "a=2\n", "a.py": "2\n"})
    (told,) = await results(server, bash(f"{command}; echo END"))
    assert ("+2" in told, "a=2" in told, "\nEND" in told) == (True, False, True)
    assert "ci.log" not in told


async def test_the_repository_that_a_test_suite_makes_has_its_diffs_whole(box, server):
    suite = "git init -q ../t; cd ../t; echo a=1 > .npmrc; git add .; echo a=2 > .npmrc; git diff > p"
    commit(box, {".npmrc": "a=1\n", "suite.sh": f"git diff | grep ^+a=; {suite}; grep -c ^+a=2 p"})
    box.write({".npmrc": "a=3\n"})
    direct = ("git -C ../t diff", "cd ../t && git diff", "git --git-dir ../t/.git --work-tree ../t diff")
    told = await results(server, bash("sh suite.sh"), *(bash(f"{each} | grep -c ^+a=2") for each in direct))
    assert [text.splitlines()[0] for text in told] == ["1", "0", "0", "0"]


async def test_a_diff_is_not_saved_without_a_withheld_file_that_the_same_command_stages(box, server):
    commit(box, {"a.py": "1\n"})
    box.write({".npmrc": "a=2\n"})
    (refused,) = await results(server, bash("git add -A && git diff --cached > p && git reset --hard"))
    assert "would lack the changes to .npmrc" in refused
    assert box.path(".npmrc").exists()


async def test_git_withholds_what_an_ignore_file_lists_and_its_exceptions_lift_no_more(box, server):
    names = ("data/a", "data/open/b", "data/open/secrets.yml", "z.py")
    commit(box, {".cursorignore": "data/*\n!data/open\n"} | dict.fromkeys(names, "old\n"))
    box.write({name: f"IN {name}\n" for name in names})
    assert await results(server, bash("git diff | grep ^+IN")) == ["+IN data/open/b\n+IN z.py"]


@pytest.mark.parametrize(
    "entry",
    ["SECRET_ID=6a1f-77c2-e90b", "vaultSecretId=6a1f-77c2", "DB_PASS=[x7Qp-2mZ]", "DB_PASS=[!x7:p2mZ]"],
)
async def test_a_secret_id_and_a_password_in_brackets_are_hidden(box, server, entry):
    plain = '[YOUR-PASSWORD] [password] ["a", "b"] prod/database'
    dotenv = 'A_PASS=[YOUR-PASSWORD]\nB_PASS=[password]\nKEYS=["a", "b"]\nAWS_SECRET_ID=prod/database\n'
    box.write({".env": dotenv + entry, "a.log": f"{entry.partition('=')[2]} {plain}"})
    assert await results(server, read("a.log")) == [f"1\t{HIDDEN_KEY} {plain}"]


@pytest.mark.parametrize(
    "lines", ["*.dat\n!*/\n", "*.dat\n!src/\n", "*.dat\n!src\n", "*.dat\n/*\n!/src\n", "*\n!*/\n!*.py\n"]
)
async def test_an_exception_for_folders_does_not_show_the_listed_files_in_them(box, server, lines):
    names = ("a.dat", "src/b.dat", "src/c.py")
    commit(box, {".cursorignore": lines} | dict.fromkeys(names, "old\n"))
    box.write({name: f"IN {name}\n" for name in names})
    assert await results(server, bash("git diff | grep ^+IN")) == ["+IN src/c.py"]


IGNORE_NAMES = "a.dat src/b.dat src2/c.dat src/build/x a/src/d.dat a/b/x data/keep data/sub/e build f"
IGNORE_LINES = (
    "*.dat src src/ src* /* * */ data/** data/* data/keep **/build build/ src/build/x a/**/x ** /a/"
)


@pytest.mark.parametrize("seed", range(12))
async def test_diffs_and_searches_leave_out_just_what_git_would_ignore(box, server, seed):
    names = IGNORE_NAMES.split()
    chance = random.Random(seed)
    lines = [chance.choice(["", "!"]) + line for line in chance.choices(IGNORE_LINES.split(), k=6)]
    lines = [["*.dat", "!src*"], ["data/", "!data/keep"], ["build", "!src"], lines][min(seed, 3)]
    commit(box, {".cursorignore": "\n".join(lines)} | dict.fromkeys(names, "old\n"))
    box.write({name: f"IN {name}\n" for name in names})
    commands = bash("git ls-files -ci -X .cursorignore"), bash("git diff | grep ^+IN")
    ignored, diff, *reads = await results(server, *commands, *map(read, names))
    shown = [name for name in names if name not in ignored.split()]
    assert [name for name in names if f"+IN {name}" in diff.split("\n")] == shown, lines
    assert [name for name, text in zip(names, reads, strict=True) if f"IN {name}" in text] == shown, lines


async def test_an_exception_lifts_no_other_files_denial_in_a_diff(box, server):
    denials = {"permissions": {"deny": ["Read(*.py)", "Read(!*.yml)", "Read(!b*)"]}}
    box.write({".claude/settings.json": json.dumps(denials)})
    box.write({".cuecard/config.yml": "permissions: {deny: [Read(vault/**), 'Read(!vault/open)']}"})
    names = ("a.py", "b.py", "secrets.yml", "vault/b", "vault/open")
    commit(box, dict.fromkeys(names, "old\n"))
    box.write({name: f"IN {name}\n" for name in names})
    assert await results(server, bash("git diff | grep ^+IN")) == ["+IN b.py\n+IN vault/open"]
