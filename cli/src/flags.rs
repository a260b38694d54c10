//! The flags of `run` and `tune`, made from the kernel's table of settings.
//!
//! INPUT is the user's dataset. The **Dask chunk grid script** is a benchmark script whose flags
//! chunkbench also accepts.

use std::ffi::OsString;
use std::path::Path;

use chunkbench::internal::SCRIPT_FLAGS;
use chunkbench::internal::{Arity, SETTINGS, Setting};
use chunkbench::{Result, Spec};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::shell_word;
use clap::{Arg, ArgAction, ArgMatches, Command};

/// The settings that were given. `TUNING` adds those of `tune`.
pub(crate) struct Flags<const TUNING: bool> {
    config: Option<String>,
    values: Vec<(&'static str, Vec<String>)>,
}

impl<const TUNING: bool> Flags<TUNING> {
    fn settings() -> impl Iterator<Item = &'static Setting> {
        SETTINGS
            .iter()
            .filter(|setting| TUNING || setting.section != "Tuning")
    }

    /// Builds the settings from the config file, if any, and then from the flags, which override
    /// it.
    fn spec(&self) -> Result<Spec> {
        let mut spec = self
            .config
            .as_ref()
            .map_or_else(|| Ok(Spec::default()), Spec::from_file)?;
        for (name, values) in &self.values {
            if let Err(error) = spec.set(name, values) {
                return Err(
                    match self
                        .misplaced_input(values)
                        .map(|input| StoreUrl::of_dataset(input))
                    {
                        Some(input) => {
                            let shown = shell_word(input.safe_name("that URL"));
                            error.with_fix(format!("if {shown} is INPUT, put it before the flags"))
                        }
                        None => error,
                    },
                );
            }
        }
        Ok(spec)
    }

    /// Returns the settings and the user's command. `last_words` are those after `--`. One such word
    /// is INPUT if there is no other, since `--` also lets INPUT begin with a dash.
    pub(crate) fn spec_and_command<'w>(
        &self,
        last_words: &'w [OsString],
    ) -> Result<(Spec, &'w [OsString])> {
        let mut spec = self.spec()?;
        if let [input] = last_words
            && spec.input_address().is_none()
        {
            spec.set("input", [input.to_string_lossy()])?;
            return Ok((spec, &[]));
        }
        Ok((spec, last_words))
    }

    /// Returns the value of a flag that was probably meant as INPUT, if INPUT is missing. In
    /// `--chunks 10x10 cells.h5ad`, clap takes the file for a second value of `--chunks`.
    fn misplaced_input<'v>(&self, values: &'v [String]) -> Option<&'v String> {
        let has_input = self.values.iter().any(|(name, _)| *name == "input");
        let is_dataset = |value: &str| StoreUrl::of_dataset(value).path().is_none_or(Path::exists);
        values
            .iter()
            .skip(1)
            .find(|value| !has_input && is_dataset(value))
    }
}

/// Returns the name to set a setting by. That is the alias that was typed, if it is a flag of the
/// Dask chunk grid script, since those change the defaults. clap does not say which alias it saw.
fn name_as_typed(setting: &Setting) -> &'static str {
    let arguments: Vec<OsString> = std::env::args_os()
        .take_while(|argument| argument != "--")
        .collect();
    let was_typed = |name: &&str| {
        let flag = format!("--{name}");
        arguments
            .iter()
            .any(|argument| argument.to_string_lossy().split('=').next() == Some(&flag))
    };
    let mut script_names = setting
        .aliases
        .iter()
        .copied()
        .filter(|alias| SCRIPT_FLAGS.contains(alias));
    script_names.find(was_typed).unwrap_or(setting.name)
}

/// A setting as an argument for clap.
fn argument(setting: &Setting) -> Arg {
    let argument = Arg::new(setting.name).help(setting.help());
    if setting.name == "input" {
        return argument
            .value_name(setting.value)
            .num_args(1..)
            .action(ArgAction::Append);
    }
    let flag = argument
        .long(setting.name)
        .aliases(setting.aliases)
        .help_heading(setting.section);
    match setting.arity {
        Arity::Switch => flag.action(ArgAction::SetTrue),
        Arity::One => flag
            .value_name(setting.value)
            .allow_hyphen_values(setting.value == "TEXT"),
        Arity::Repeated => flag.value_name(setting.value).action(ArgAction::Append),
        Arity::Many => flag
            .value_name(setting.value)
            .action(ArgAction::Append)
            .num_args(1..),
    }
}

impl<const TUNING: bool> clap::Args for Flags<TUNING> {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config").long("config").value_name("FILE.toml");
        let config = config
            .help("The same settings from a file. Flags win")
            .help_heading("Run");
        // `tune` still parses what it refuses, so that its error can say why.
        let only_for_run = ["in-place", "base"];
        let arguments = Self::settings()
            .map(|setting| argument(setting).hide(TUNING && only_for_run.contains(&setting.name)));
        command.args_override_self(true).args(arguments).arg(config)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const TUNING: bool> clap::FromArgMatches for Flags<TUNING> {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let unguarded = |value: &String| value.strip_prefix(GUARD).unwrap_or(value).to_owned();
        let given = |setting: &Setting| {
            let values = match setting.arity {
                Arity::Switch => matches
                    .get_flag(setting.name)
                    .then(|| vec!["true".to_owned()])?,
                _ => matches
                    .get_many::<String>(setting.name)?
                    .map(unguarded)
                    .collect(),
            };
            Some((name_as_typed(setting), values))
        };
        Ok(Self {
            config: matches.get_one("config").map(unguarded),
            values: Self::settings().filter_map(given).collect(),
        })
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// A prefix for a shape such as `-1x64`, which clap would otherwise take for a flag. No real
/// argument can hold it.
const GUARD: &str = "\0";

/// Returns the command line for clap. In `run` and `tune`, each argument before `--` that starts
/// with a dash and a digit gets the prefix [`GUARD`].
pub(crate) fn arguments() -> Vec<OsString> {
    let mut needs_guard = std::env::args_os()
        .nth(1)
        .is_some_and(|verb| verb == "run" || verb == "tune");
    let guard = |argument: OsString| {
        needs_guard &= argument != "--";
        match argument.to_str().map(str::as_bytes) {
            Some([b'-', b'0'..=b'9', ..]) if needs_guard => {
                format!("{GUARD}{}", argument.display()).into()
            }
            _ => argument,
        }
    };
    std::env::args_os().map(guard).collect()
}
