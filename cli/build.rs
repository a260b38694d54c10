//! Embeds the viewer if scripts/build-viewer has built it. Without it, `view` writes static charts.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../viewer/dist");
    let folder = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .ok_or_else(|| io::Error::other("run this through cargo"))
    };
    let dist = folder("CARGO_MANIFEST_DIR")?.join("../viewer/dist");
    let out = folder("OUT_DIR")?;
    // That script writes this file last.
    let built = dist.join("sources").exists();
    for name in ["viewer.js", "viewer.wasm.txt"] {
        fs::write(
            out.join(name),
            if built {
                fs::read(dist.join(name))?
            } else {
                Vec::new()
            },
        )?;
    }
    Ok(())
}
