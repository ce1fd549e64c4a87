"""Every prediction against what the real agent sent for the same tree."""

import json

import pytest

from cuecard.other_agents.predictions import CORE, model_of, predict
from support import trees

RECORDED = (*CORE, "copilot", "cline", "qwen")
NOT_PREDICTED = ("versions", "skills", "hooks", "permissions")
SETS = sorted(path for path in trees.RECORDINGS.glob("*.json") if path.stem not in NOT_PREDICTED)
# Here the user had not approved imports from outside the working directory. A prediction assumes a yes.
REFUSED = "claude-config-dir-unapproved-imports"


def predicted(case, agent, root):
    env = {name: value.replace("{ROOT}", str(root)) for name, value in case.get("env", {}).items()}
    args = [word.replace("{ROOT}", str(root)) for word in case.get("args", [])]
    return predict(agent, root / case["cwd"], root / "home", env, args)


def markers(case, agent, root):
    prediction = predicted(case, agent, root)
    text, paths = prediction.prompt.text, [root / name for name in case.get("read", [])]
    for count, path in enumerate(paths, 1):
        before, after = prediction.later(paths[: count - 1]).text, prediction.later(paths[:count]).text
        text += "\n" + path.read_text() + after.removeprefix(before)
    return trees.MARKER.findall(text)


@pytest.mark.parametrize("recording", SETS, ids=lambda path: path.stem)
def test_predictions_match_the_real_agents(recording, tmp_path):
    wrong = []
    for case in trees.load(recording):
        root = tmp_path.resolve() / case["name"]
        trees.build(case, root, trees.mark_repositories)
        assert list(case["expect"]) == [name for name in RECORDED if name in case.get("agents", CORE)]
        for agent, expected in case["expect"].items():
            seen = markers(case, agent, root)
            if case["name"] != REFUSED and not trees.matches(case, agent, seen):
                wrong.append(f"{case['name']} {agent}: sent {expected}, predicted {seen}")
    assert not wrong, "\n".join(wrong)


def test_a_refused_approval_withholds_just_the_files_marked_as_resting_on_it(tmp_path):
    (case,) = [case for case in trees.load(trees.RECORDINGS / "variants.json") if case["name"] == REFUSED]
    trees.build(case, tmp_path.resolve())
    prompt = predicted(case, "claude", tmp_path.resolve()).prompt
    approved = {source.path for source in prompt.sources if "if you approve" in source.reason}
    rest = "".join(span.text for span in prompt.spans if span.path not in approved)
    assert trees.MARKER.findall(rest) == case["expect"]["claude"]


def test_each_agent_names_the_version_that_was_recorded():
    versions = json.loads((trees.RECORDINGS / "versions.json").read_text())
    assert {name: model_of(name).version for name in RECORDED} == versions
