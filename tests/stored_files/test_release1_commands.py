"""Command lines that the release answered, from `commands/`: each ends as it did, and prints the JSON that it did."""

import json
import re

import pytest
from support.release import RELEASE, assert_keeps, differences, near, same_once_known, same_type, saved, worded

FLAGS = saved("flags.json")
# The saved commands use these spellings, which the manual does not show and which need not keep working.
DOCUMENTED_SPELLINGS = {"md": "markdown", "100x": "100", "5%": "1.05"}


def in_documented_spelling(command):
    words = [DOCUMENTED_SPELLINGS.get(word, word) for word in command["arguments"].split()]
    return command | {"arguments": " ".join(words)}


def upgraded(command):
    """The command after the changelog's step: the Dask script's defaults now need one of that script's flags."""
    return command | {"arguments": command["arguments"].replace("--reader dask", "--reader dask --zarr-format 3")}


COMMANDS = [upgraded(in_documented_spelling(command)) for verb in FLAGS for command in saved(f"commands/{verb}.json")]
ACCEPTED = [command for command in COMMANDS if command["code"] != 2]
PLANS = [command for command in ACCEPTED if command["arguments"].startswith(("run ", "tune "))]
# With no Python to ask, a plan does not depend on the packages that are installed.
NO_PYTHON = {"PATH": "no-programs"}
# Unlike a result, what is printed keeps a field whose value is null.
ABSENT = ...


def includes(rules):
    """For a list that may grow: each old item is among the new ones."""
    return lambda old, new: all(any(not differences(item, other, rules, ABSENT) for other in new) for item in old)


PLAN = {"notes": same_type, "reason": worded, "sampled": worded, "axes": same_once_known}
RULES = {
    "run": PLAN | {"expected_bytes": near(0.5)},
    # What the search covers is its own choice.
    "tune": PLAN | dict.fromkeys(["candidates", "expected_bytes", "max_size"], same_type),
    "inspect": {
        "notes": same_type,
        "error": worded,
        "skipped": worded,
        "axes": same_once_known,
        "warnings": includes({"reason": worded, "command": worded}),
    },
    "report": {"extra": worded, "value": near(1e-9), "lower_value": near(1e-9), "upper_value": near(1e-9)},
}


def name(command):
    return command["arguments"]


def verb_of(command):
    return command["arguments"].split()[0]


def check(archive, command, arguments):
    printed = archive(arguments, code=command["code"], env=NO_PYTHON)
    if "prints" in command:
        assert_keeps(command["prints"], json.loads(printed), RULES[verb_of(command)], ABSENT)


def user_of(verb, flag):
    """The first accepted command of this verb that has the flag."""
    return next((each for each in ACCEPTED if verb_of(each) == verb and flag in each["arguments"].split()), None)


@pytest.mark.parametrize("command", COMMANDS, ids=name)
def test_a_command_does_what_it_did(archive, command):
    check(archive, command, command["arguments"])


@pytest.mark.parametrize("verb", FLAGS)
def test_the_commands_use_every_released_flag(verb):
    assert "--help" in FLAGS[verb]
    assert [flag for flag in FLAGS[verb] if flag != "--help" and not user_of(verb, flag)] == []


@pytest.mark.parametrize(
    ("verb", "flag", "alias"),
    [
        (verb, flag, alias)
        for verb in FLAGS
        for flag in FLAGS[verb]
        for alias in FLAGS[verb][flag]
        if alias.startswith("--")
    ],
)
def test_an_alias_stands_for_its_flag(archive, verb, flag, alias):
    command = user_of(verb, flag)
    check(archive, command, [alias if word == flag else word for word in command["arguments"].split()])


def settings(command):
    """A plan's flags with their values, and its INPUT."""
    (_, *given), *flags = [part.split() for part in command["arguments"].split(" --")]
    return ({"input": given} if given else {}) | {flag: values for flag, *values in flags}


def toml_value(words):
    values = [word if re.fullmatch(r"\d+(\.\d+)?", word) else json.dumps(word) for word in words]
    return "true" if not values else values[0] if len(values) == 1 else f"[{', '.join(values)}]"


@pytest.mark.parametrize("command", [plan for plan in PLANS if "--config" not in plan["arguments"]], ids=name)
def test_a_config_file_has_a_key_for_each_flag(archive, command):
    archive.write("keys.toml", "".join(f"{key} = {toml_value(words)}\n" for key, words in settings(command).items()))
    check(archive, command, f"{verb_of(command)} --config keys.toml")


def test_an_axis_may_be_repeated_and_a_value_may_follow_an_equals_sign(archive):
    command = next(plan for plan in PLANS if settings(plan).get("in-flight") == ["1", "8"])
    words = [[f"--{key}={word}" for word in values] or [f"--{key}"] for key, values in settings(command).items()]
    check(archive, command, ["run", *(word for flag in words for word in flag)])


@pytest.mark.parametrize("verb", ["", *FLAGS])
def test_help_is_printed(cli, verb):
    assert f"chunkbench {verb}" in cli(verb, "--help")


def test_the_version_is_printed(cli):
    assert re.match(r"chunkbench \d+\.\d+\.\d+", cli("--version"))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "elvish", "powershell"])
def test_a_completion_script_knows_the_flags(cli, shell):
    assert "sparse-chunks" in cli("completions", shell)


def test_the_asv_folder_has_the_files_and_figures_that_it_had(archive):
    archive("report results/history.json results/link.json results/failed.json --format asv --output asv")
    files = [path.relative_to(RELEASE / "reports") for path in (RELEASE / "reports/asv").rglob("*.json")]
    assert len(files) == 5
    for file in files:
        assert_keeps(saved(f"reports/{file}"), archive.load(file), {"pretty_name": worded, "code": worded})
