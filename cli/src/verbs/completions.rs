//! `chunkbench completions`: prints the script that lets a shell complete our flags.

use chunkbench::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::exit::Exit;
use crate::{Cli, terminal};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(chunkbench completions bash)
  chunkbench completions zsh > ~/.zfunc/_chunkbench
  chunkbench completions fish > ~/.config/fish/completions/chunkbench.fish")]
pub(crate) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn execute(args: &Args) -> Result<Exit> {
    // Not straight to standard output, where a closed pipe would make the generator panic.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "chunkbench", &mut script);
    terminal::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Done)
}
