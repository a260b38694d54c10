//! Reads the AWS CLI's settings: the environment variables, and one profile from the files
//! `~/.aws/config` and `~/.aws/credentials`.

use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_runtime::env_config::property::PropertiesKey;
use aws_types::os_shim_internal::{Env, Fs};

use crate::store::remote::{Variables, block_on};
use crate::{Error, Result, Stop};

/// The chosen AWS profile, with the variables that override it. It has no `Debug`, since it holds
/// keys.
pub(super) struct Profile {
    /// The profile's name, as the user spells it.
    pub(super) name: String,
    pub(super) variables: Variables,
    /// The contents of both files, in a spelling that `aws-config` can parse.
    pub(super) files: EnvConfigFiles,
    /// Every profile in the files.
    all: ProfileSet,
}

impl Profile {
    /// Reads both files, and chooses the profile that `AWS_PROFILE` names. A missing file counts as
    /// empty.
    pub(super) fn load(variables: &Variables, stop: &Stop) -> Result<Self> {
        let name = variables
            .first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"])
            .map_or("default", |(_, name)| name);
        let mut files = EnvConfigFiles::builder();
        let mut all = ProfileSet::default();
        // The title of every section, with its brackets and without spaces.
        let mut titles: Vec<String> = Vec::new();
        for (kind, variable, default_path) in [
            (
                EnvConfigFileKind::Config,
                "AWS_CONFIG_FILE",
                "~/.aws/config",
            ),
            (
                EnvConfigFileKind::Credentials,
                "AWS_SHARED_CREDENTIALS_FILE",
                "~/.aws/credentials",
            ),
        ] {
            let path = variables.expand_home(variables.get(variable).unwrap_or(default_path));
            let failure = |cause: &dyn std::fmt::Display| {
                Error::invalid(format!("cannot read {}: {cause}", path.display()))
                    .with_fix(format!("correct it, or set {variable} to another file"))
            };
            let text = match std::fs::read_to_string(&path) {
                Err(error) if error.kind() == NotFound => String::new(),
                text => text.map_err(|error| failure(&error))?,
            };
            for line in text.lines() {
                if let Some(end) = line.find(']') {
                    titles.push(line[..=end].split_whitespace().collect());
                }
            }
            files = files.with_contents(kind, normalize_ini(&text, kind));
            // Parsing after each file shows which of them is at fault.
            let so_far = files.clone().build();
            let chosen = Some(identifier(name).into());
            let parse = async move {
                aws_config::profile::load(&Fs::real(), &Env::from_slice(&[]), &so_far, chosen).await
            };
            // The parser's own message is dropped, since it may quote a key.
            all = block_on(parse, stop)?.map_err(|_| failure(&"it is not an INI file"))?;
        }
        if all.get_profile(all.selected_profile()).is_none() && name != "default" {
            let cause = format!("there is no AWS profile `{name}`");
            let fix =
                "set AWS_PROFILE to one that `aws configure list-profiles` shows, or unset it";
            return Err(Error::invalid(cause).with_fix(fix));
        }
        let profile = Self {
            name: name.to_owned(),
            variables: variables.clone(),
            files: files.build(),
            all,
        };
        // `aws-config` would ignore a missing section, and the requests would go to AWS itself.
        if let Some(services) = profile.setting("services")
            && !titles.contains(&format!("[services{services}]"))
        {
            return Err(Error::invalid(format!(
                "the AWS profile `{name}` names services that are not defined"
            ))
            .with_fix(format!("add [services {services}] to the AWS config file")));
        }
        Ok(profile)
    }

    /// Returns the profile's name in the escaped form that `aws-config` knows.
    pub(super) fn identifier(&self) -> &str {
        self.all.selected_profile()
    }

    /// Returns one of the profile's settings. An empty one counts as unset.
    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.all.get(name).filter(|value| !value.is_empty())
    }

    /// Returns a setting that is indented below `s3 =`.
    pub(super) fn s3_setting(&self, name: &str) -> Option<&str> {
        let mut settings = self
            .setting("s3")?
            .lines()
            .filter_map(|line| line.split_once('='));
        settings
            .find(|(found, _)| found.trim() == name)
            .map(|(_, value)| value.trim())
    }

    /// Returns the URL of the S3 server in the profile's `services` section.
    pub(super) fn s3_endpoint(&self) -> Option<&str> {
        let section = PropertiesKey::builder()
            .section_key("services")
            .section_name(self.setting("services")?);
        let key = section
            .property_name("s3")
            .sub_property_name("endpoint_url")
            .build()
            .ok()?;
        self.all.other_sections().get(&key).map(String::as_str)
    }

    /// Returns the variable `AWS_NAME`, or else the setting `name`.
    pub(super) fn variable_or_setting(&self, name: &str) -> Option<&str> {
        self.variables
            .get(&format!("AWS_{}", name.to_uppercase()))
            .or(self.setting(name))
    }

    /// Returns the file of certificates to trust in place of the system's.
    pub(super) fn ca_bundle(&self) -> Option<PathBuf> {
        self.variable_or_setting("ca_bundle")
            .map(|path| self.variables.expand_home(path))
    }

    /// Returns a setting of this profile, or else of one in its chain of `source_profile`s.
    pub(super) fn inherited(&self, name: &str) -> Option<&str> {
        let source = |profile: &&aws_config::profile::Profile| {
            self.all.get_profile(profile.get("source_profile")?)
        };
        let chain = std::iter::successors(self.all.get_profile(self.identifier()), source);
        // Profiles may name each other in a circle.
        chain
            .take(self.all.profiles().count())
            .find_map(|profile| profile.get(name))
    }
}

/// Escapes a profile's name to the characters that `aws-config` takes. The CLI takes any.
fn identifier(name: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.');
    let words = name
        .replace(['"', '\''], "")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    percent_encoding::utf8_percent_encode(&words, ESCAPED).to_string()
}

/// Rewrites a file so that `aws-config` reads it as the CLI does. They differ on unusual names of
/// profiles, on `name: value`, and on indented settings.
fn normalize_ini(text: &str, kind: EnvConfigFileKind) -> String {
    // A line such as `s3 =` has no value, and is the parent of the lines that are indented below
    // it. This is its indentation, for as long as we are inside it.
    let mut parent_indent = None;
    let normalize_line = |line: &str| {
        let trimmed = line.trim();
        let indent = line.len() - line.trim_start().len();
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            return String::new();
        }
        if parent_indent.is_some_and(|outer| indent > outer) {
            return line.to_owned();
        }
        let is_parent = trimmed
            .split_once('=')
            .is_some_and(|(_, value)| value.is_empty());
        parent_indent = is_parent.then_some(indent);
        if let Some((title, _)) = trimmed
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
        {
            let title = title.trim();
            if matches!(kind, EnvConfigFileKind::Credentials) {
                return format!("[{}]", identifier(title));
            }
            return match title.split_once(char::is_whitespace) {
                Some(("profile", name)) => format!("[profile {}]", identifier(name)),
                _ => trimmed.to_owned(),
            };
        }
        match trimmed.split_once(['=', ':']) {
            Some((name, value)) if name.trim() == "source_profile" => {
                format!("{name}= {}", identifier(value))
            }
            Some((name, value)) => format!("{}={value}", name.to_lowercase()),
            None => trimmed.to_owned(),
        }
    };
    text.trim_start_matches('\u{feff}')
        .lines()
        .map(normalize_line)
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_file_panics(text in r"(\[default\]\n)?[\[\]a=: \n\t#é\\]{0,40}") {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            let variables = ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"].map(|name| (name, file.path().to_str().unwrap()));
            let error = Profile::load(&variables.into_iter().collect(), &Stop::default()).err();
            prop_assert!(error.is_none_or(|error| error.cause().ends_with("it is not an INI file")));
        }
    }
}
