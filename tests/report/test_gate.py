"""The gate on real runs, and the scripts that the workflows call."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml
from support.binary import ROOT
from support.made_results import case, save, steady

EXAMPLE = ROOT / "fixtures/gate"
WORKFLOWS = [*(ROOT / ".github/workflows").glob("*.yml"), *EXAMPLE.glob("*.yml")]


def test_a_reader_that_fetches_twice_fails_on_counts_and_an_unchanged_one_passes(chunkbench):
    def measure(source, output):
        shutil.copy(EXAMPLE / source, chunkbench.folder / "mine.py")
        grid = ["--shape", "128x128", "--format", "zarr3", "--chunks", "64x64", "--workloads", "sum_axis0"]
        chunkbench("run", *grid, "--reader", "python:mine.py", "--count-requests", "--repeats", 1, "--output", output)
        return output

    base = measure("reader.py", "base.json")
    chunkbench("compare", base, measure("reader.py", "same.json"))
    out = chunkbench("compare", base, measure("reader_twice.py", "twice.json"), code=1).stdout
    assert re.search(r"requests +4 +8 +2\.00x", out)


def script(chunkbench, name, *args, code=0, env=None):
    env = chunkbench.env | {"HOME": str(chunkbench.folder), "GITHUB_STEP_SUMMARY": "job.md"} | (env or {})
    command = [ROOT / "scripts" / name, *map(str, args)]
    done = subprocess.run(command, cwd=chunkbench.folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_the_gate_script_fails_on_the_example_and_still_writes_its_files(chunkbench):
    script(chunkbench, "gate", EXAMPLE / "readers.toml", "out", "--repeats", 1, code=1)
    summary = (chunkbench.folder / "out/summary.md").read_text()
    assert "| requests | 16 | 32 | 2.00x higher |" in summary and summary == (chunkbench.folder / "job.md").read_text()
    assert (chunkbench.folder / "out/index.html").exists()


def test_the_gate_script_does_not_pass_with_nothing_to_compare(chunkbench):
    (chunkbench.folder / "c.toml").write_text('shape = "8x8"\nchunks = "4x4"\nrepeats = 1')
    assert "nothing to compare" in script(chunkbench, "gate", "c.toml", "out", code=2).stderr


@pytest.fixture
def comment(chunkbench):
    """Runs gate-comment with a stand-in for the GitHub CLI, and gives its calls and the comment."""
    fake = chunkbench.folder / "bin/gh"
    fake.parent.mkdir()
    fake.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" >>calls\ncase $2 in --method) echo "$NUMBER" ;; comment) cat >body ;; esac\n'
    )
    fake.chmod(0o755)

    def call(result, head="fork:fix", number="7"):
        env = {"PATH": f"{fake.parent}{os.pathsep}{chunkbench.env['PATH']}", "NUMBER": number}
        script(chunkbench, "gate-comment", result, "us/library", head, env=env)
        body = chunkbench.folder / "body"
        return (chunkbench.folder / "calls").read_text().splitlines(), body.read_text() if body.exists() else None

    return call


def test_a_comment_is_drawn_from_the_result_and_a_branch_name_stays_data(chunkbench, comment):
    cases = [case("8x8", steady(1), python="old"), case("8x8", steady(2), python="<b>new")]
    head = "fork:$(touch made);`touch made`"
    calls, body = comment(save(chunkbench, "r.json", cases, baseline="python=old"), head)
    assert body.startswith("## chunkbench: 1 regression") and "<b>" not in body
    assert f"head={head}" in calls and not (chunkbench.folder / "made").exists()
    assert "pr edit 7 --repo us/library --remove-label run-benchmarks" in " ".join(calls)


def test_the_label_goes_even_with_no_result(comment):
    calls, body = comment("missing.json")
    assert "--remove-label" in calls and "no result" in body


def test_a_closed_pull_request_gets_no_comment(comment):
    calls, body = comment("missing.json", number="")
    assert "pr" not in calls and body is None


def test_publishing_adds_each_result_once_and_keeps_the_site(chunkbench):
    def git(*args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@invalid", *args]
        return subprocess.run(command, cwd=chunkbench.folder, check=True, capture_output=True, text=True).stdout

    git("init", "--bare", "pages.git")
    git("init")
    (chunkbench.folder / "index.html").write_text("the project's own site")
    git("add", "index.html")
    git("commit", "--message", "Add the site")
    git("push", "pages.git", "HEAD:refs/heads/gh-pages")
    for name in ["a.json", "b.json", "b.json"]:
        script(chunkbench, "gate-publish", save(chunkbench, name, [case("8x8", [1])]), "pages.git")
    files = git("-C", "pages.git", "ls-tree", "-r", "--name-only", "gh-pages").split()
    assert (files[0], files[-1], len(files)) == ("benchmarks/index.html", "index.html", 4)
    ids = {json.loads(git("-C", "pages.git", "show", f"gh-pages:{file}"))["run_id"] for file in files[1:3]}
    assert ids == {"a", "b"}


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_no_workflow_runs_a_pull_requests_code_with_a_write_token(path):
    workflow = yaml.safe_load(path.read_text())
    # YAML reads the key `on` as true.
    events = {workflow[True]} if isinstance(workflow[True], str) else set(workflow[True])
    assert "pull_request_target" not in events
    assert events <= {"push", "workflow_dispatch"} or not any("permissions" in job for job in workflow["jobs"].values())
    if "write" in workflow["permissions"].values():
        steps = [step for job in workflow["jobs"].values() for step in job["steps"]]
        assert events == {"workflow_run"} and not any("ref" in step.get("with", {}) for step in steps)


def test_the_actions_scripts_hold_no_expression_and_pass_shellcheck():
    scripts = [
        step["run"] for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"] if "run" in step
    ]
    assert scripts
    for text in scripts:
        assert "${{" not in text
        subprocess.run(["shellcheck", "--shell", "bash", "-"], input=text, text=True, check=True)


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs/ci.md").read_text()
    for name in ["functions/benchmarks.py", "functions/chunkbench.toml", "chunkbench.toml", "benchmarks.yml"]:
        assert (EXAMPLE / name).read_text() in manual
