//! Asks git which commit is checked out, so that a result can say what code it measured.

use std::process::{Command, Stdio};

use chunkbench_model::record::Git;

/// Runs git and returns what it printed. Returns `None` if git is missing or fails.
fn git(arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    let output = command
        .arg("--no-optional-locks")
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    if !output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Returns the commit and branch of the current folder's repository. Returns `None` outside a
/// repository.
pub fn checkout() -> Option<Git> {
    let head = git(&["log", "-1", "--no-show-signature", "--format=%H %cI"])?;
    let (commit, committed_at) = head.split_once(' ')?;
    // CI checks out a bare commit, and names the branch in the environment.
    let from_ci = || {
        let names = ["GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"];
        names
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|branch| !branch.is_empty()))
    };
    let branch = git(&["symbolic-ref", "--short", "--quiet", "HEAD"]).or_else(from_ci);
    let changes = git(&["status", "--porcelain", "--untracked-files=no"]);
    Some(Git {
        commit: commit.to_owned(),
        branch: branch.unwrap_or_default(),
        committed_at: committed_at.to_owned(),
        dirty: changes.is_some_and(|changes| !changes.is_empty()),
    })
}
