//! The AWS CLI's sources of settings: variables first, then one profile of its two files.

use std::collections::HashMap;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use ini::{Ini, ParseOption};

use crate::{Error, Result};

/// It has no `Debug`, since it holds keys.
pub(super) struct Profile {
    pub(super) name: String,
    variables: HashMap<String, String>,
    /// A nested setting is `parent.name`, and one of the profile's `services` is `services.s3.name`.
    settings: HashMap<String, String>,
}

impl Profile {
    pub(super) fn load(variables: HashMap<String, String>) -> Result<Self> {
        let mut profile = Self { name: String::new(), variables, settings: HashMap::new() };
        let chosen = profile.variable("AWS_PROFILE").or(profile.variable("AWS_DEFAULT_PROFILE"));
        let name = chosen.unwrap_or("default").to_owned();
        let config = profile.file("AWS_CONFIG_FILE", "config")?;
        let credentials = profile.file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;

        let mut found = name == "default" && profile.take(&config, &["default"], "");
        found |= profile.take(&config, &["profile", &name], "");
        found |= profile.take(&credentials, &name.split_whitespace().collect::<Vec<_>>(), "");
        if !found && name != "default" {
            return Err(Error::invalid(format!("there is no AWS profile `{name}`"))
                .with_fix("set AWS_PROFILE to one that `aws configure list-profiles` shows, or unset it"));
        }
        if let Some(services) = profile.setting("services").map(str::to_owned)
            && !profile.take(&config, &["services", &services], "services.")
        {
            return Err(Error::invalid(format!("the AWS profile `{name}` names services that are not defined"))
                .with_fix(format!("add [services {services}] to the AWS config file")));
        }
        Ok(Self { name, ..profile })
    }

    /// An empty variable counts as unset.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The variable `AWS_NAME`, or else the setting `name`.
    pub(super) fn either(&self, name: &str) -> Option<&str> {
        self.variable(&format!("AWS_{}", name.to_uppercase())).or(self.setting(name))
    }

    pub(super) fn expand_home(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), self.variable("HOME")) {
            (Some(rest), Some(home)) => [home, rest].iter().collect(),
            _ => path.into(),
        }
    }

    fn file(&self, variable: &str, name: &str) -> Result<Ini> {
        let path = self.expand_home(self.variable(variable).unwrap_or(&format!("~/.aws/{name}")));
        let failure = |cause: String| {
            Error::invalid(format!("cannot read {}: {cause}", path.display()))
                .with_fix(format!("correct it, or set {variable} to another file"))
        };
        match std::fs::read_to_string(&path) {
            // The parser's own message may quote a key.
            Ok(text) => parse(&text).map_err(|line| failure(format!("it is not an INI file, near line {line}"))),
            Err(error) if error.kind() == NotFound => Ok(Ini::new()),
            Err(error) => Err(failure(error.to_string())),
        }
    }

    /// Takes over the settings of the section with these words as its title, and says if there is one.
    fn take(&mut self, file: &Ini, title: &[&str], prefix: &str) -> bool {
        let words = |text: &str| text.replace(['"', '\''], "").split_whitespace().collect::<Vec<_>>().join(" ");
        let mut found = false;
        for (_, section) in file.iter().filter(|(name, _)| name.is_some_and(|name| words(name) == title.join(" "))) {
            found = true;
            let settings =
                section.iter().map(|(name, value)| (format!("{prefix}{}", name.to_lowercase()), value.into()));
            self.settings.extend(settings);
        }
        found
    }
}

/// Parses a file, in which a line that is indented below `parent =` sets `parent.name`. The error is a line number.
fn parse(text: &str) -> std::result::Result<Ini, usize> {
    let mut parent: Option<(usize, &str)> = None;
    let mut flat = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (bare, indent) = (line.trim(), line.len() - line.trim_start().len());
        flat.push(match parent {
            _ if bare.is_empty() || bare.starts_with(['#', ';']) => String::new(),
            Some((outer, name)) if indent > outer => format!("{name}.{bare}"),
            _ if !bare.starts_with('[') && !bare.contains(['=', ':']) => return Err(flat.len() + 1),
            _ => {
                parent =
                    bare.split_once('=').filter(|(_, value)| value.is_empty()).map(|(name, _)| (indent, name.trim()));
                bare.to_owned()
            }
        });
    }
    let literal = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    Ini::load_from_str_opt(&flat.join("\n"), literal).map_err(|error| error.line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_file_panics(text in r"[\[\]a=: \n\t#é\\]{0,40}") {
            let _ = super::parse(&text);
        }
    }
}
