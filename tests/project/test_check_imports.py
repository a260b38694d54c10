"""The check for import circles finds each kind that is planted in a small crate."""

import subprocess
import sys

import pytest
from support.binary import ROOT

SOUND = {
    "lib.rs": "mod store; mod codec; mod plan; mod run; #[cfg(test)] mod tests;\n"
    "pub use run::go; pub use other_crate::Error;",
    "store/mod.rs": "mod local; mod s3; pub(crate) use local::Local; pub(crate) use s3::Bucket; pub struct Key;",
    "store/local.rs": "use super::Key; use crate::{codec, Error}; pub struct Local;",
    "store/s3/mod.rs": "mod read; mod write; use super::Local; pub struct Bucket;",
    "store/s3/read.rs": "use super::write::put;",
    "store/s3/write.rs": "pub fn put() {}",
    "codec.rs": "pub fn decode<'a>(quote: &'a str) -> impl Sized + use<'a> { '\"' }",
    "plan.rs": "use crate::store::{self, Local as Disk};",
    "run.rs": "pub fn go() { crate::plan::make() }",
    "tests/mod.rs": "use crate::run;",
}


def check(folder, file, addition):
    for name, text in (SOUND | {file: f"{SOUND[file]}\n{addition}"}).items():
        path = folder / "library/src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    command = [sys.executable, ROOT / "scripts/check_imports.py", folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(
    "addition",
    [
        "",
        '// use crate::run;\n/* crate::run::go() */ const A: &str = r#"" crate::run::go"#;',
        "#[cfg(test)]\nmod tests { use crate::run; fn f() { crate::plan::make(); } }",
        "#[cfg(test)]\nfn helper<A, B>() { crate::run::go() }",
    ],
)
def test_comments_text_and_tests_are_no_imports(tmp_path, addition):
    done = check(tmp_path, "codec.rs", addition)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "addition", "said"),
    [
        ("codec.rs", "use crate::store::Key;", "codec.rs:2: codec imports store"),
        ("codec.rs", "use crate::{Error, store::{self, Key}};", "codec imports store"),
        ("codec.rs", "fn f() { super::store::open() }", "codec imports store"),
        ("codec.rs", "#[cfg(test)] use std::fs; use crate::store::*;", "codec imports store"),
        ("codec.rs", "#[cfg(test)] mod tests {} mod inner { use crate::store; }", "codec imports store"),
        ("store/local.rs", "use super::s3::Bucket;", "store::local imports store::s3"),
        ("store/local.rs", "use super::Bucket;", "store::local imports store::s3"),
        ("store/local.rs", "use crate::store; fn f() -> store::Bucket {}", "store::local imports store::s3"),
        ("store/s3/write.rs", "use crate::store::s3::read;", "store::s3::write imports store::s3::read"),
        ("plan.rs", "use crate::go;", "plan imports run"),
    ],
)
def test_a_circle_is_found(tmp_path, file, addition, said):
    done = check(tmp_path, file, addition)
    assert done.returncode == 1
    assert said in done.stderr.partition("an import circle:")[2]


def test_a_binary_crate_is_checked_too(tmp_path):
    (tmp_path / "command/src").mkdir(parents=True)
    (tmp_path / "command/src/main.rs").write_text("mod flags { use crate::verbs; } mod verbs { use crate::flags; }")
    done = check(tmp_path, "lib.rs", "")
    assert done.returncode == 1
    assert "flags imports verbs" in done.stderr
