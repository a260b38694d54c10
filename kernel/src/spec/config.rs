//! Reads a config file into a spec, which holds the settings of one command.
//!
//! The file is TOML, and its keys are the names of the flags: `chunks = ["256x1024"]` means
//! `--chunks 256x1024`. A table such as `[python.old]` describes a **Python environment** to read
//! with, by the path of an interpreter or by requirements to install.

use chunkbench_dataset::python::Environment;
use chunkbench_dataset::python::EnvironmentSource;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Arity, Setting, Spec};
use crate::{Error, Result};

/// Parses a config file's text, and sets each of its settings in `spec`. An error names the line.
pub(super) fn apply(spec: &mut Spec, text: &str) -> Result<()> {
    let line_at = |offset: usize| {
        format!(
            "line {}",
            text.bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count()
                + 1
        )
    };
    let table = DeTable::parse(text).map_err(|error| {
        Error::invalid(error.message())
            .within(line_at(error.span().map_or(0, |span| span.start)))
            .with_fix(
                "write TOML, with text in straight quotes: chunks = [\"256x1024\", \"1024x1024\"]",
            )
    })?;
    // An empty file may have been cut short. If it were accepted, the default layouts would be
    // timed as if the user had asked for them.
    if table.get_ref().is_empty() {
        return Err(Error::invalid("it holds no setting")
            .with_fix("add a line such as chunks = [\"256x1024\"]"));
    }
    // Go through the keys in the order of the file.
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut seen = Vec::new();
    for (key, value) in entries {
        let at_line = |error: Error| error.within(line_at(key.span().start));
        let setting = Setting::find(key.get_ref()).map_err(at_line)?;
        if seen.contains(&setting.name) {
            return Err(at_line(
                Error::invalid(format!("`{}` is set twice", setting.name))
                    .with_fix("keep one of the two lines"),
            ));
        }
        seen.push(setting.name);
        // A key from the Dask chunk grid script, such as `on-disk-chunks`, selects that script's
        // defaults.
        spec.layouts.uses_script_flag |= super::table::is_script_flag(key.get_ref());
        if let ("python", DeValue::Table(table)) = (setting.name, value.get_ref()) {
            let mut named: Vec<_> = table.iter().collect();
            named.sort_by_key(|(name, _)| name.span().start);
            for (name, value) in named {
                let origin = environment_source(value)
                    .map_err(|(offset, error)| error.within(line_at(offset)))?;
                spec.reading.environments.push(Environment {
                    name: name.get_ref().to_string(),
                    origin,
                });
            }
        } else {
            let values = flag_values(setting, value.get_ref()).map_err(at_line)?;
            setting
                .apply(spec, &values)
                .map_err(|error| at_line(error.within(key.get_ref())))?;
            spec.given.push((setting.name, values));
        }
    }
    Ok(())
}

/// Converts a key's TOML value to the words that would follow its flag on the command line. For
/// example, `chunks = [[5, -1], "2x2"]` gives `5x-1` and `2x2`.
fn flag_values(setting: &Setting, value: &DeValue) -> Result<Vec<String>> {
    let is_shape = setting.value == "SHAPE";
    // `setting.value` is what the help calls a value. These kinds are names, paths and other text,
    // which must be in quotes.
    let takes_numbers = ![
        "INPUT",
        "PATH",
        "FILE",
        "DIR",
        "STORE",
        "TEXT",
        "NAME",
        "ADDRESS",
        "NAME=PATH",
    ]
    .contains(&setting.value);
    // One TOML value as one word, or `None` if the setting cannot take a value of that type.
    let word = |value: &DeValue| match value {
        DeValue::Boolean(on) if setting.arity == Arity::Switch => Some(on.to_string()),
        _ if setting.arity == Arity::Switch => None,
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) if takes_numbers && number.radix() == 10 => {
            Some(number.as_str().to_owned())
        }
        DeValue::Float(number) if takes_numbers => Some(number.as_str().to_owned()),
        // A shape may also be a list of lengths: [256, 1024].
        DeValue::Array(lengths) if is_shape => {
            let lengths = lengths
                .iter()
                .map(|length| length.get_ref().as_integer().map(|n| n.as_str().to_owned()));
            Some(lengths.collect::<Option<Vec<_>>>()?.join("x"))
        }
        // Or a table of them by axis name: { time = -1, lat = 16 }.
        DeValue::Table(lengths) if is_shape => {
            let named = |(name, length): (&Spanned<DeString>, &Spanned<DeValue>)| {
                Some(format!(
                    "{}={}",
                    name.get_ref(),
                    length.get_ref().as_integer()?.as_str()
                ))
            };
            Some(
                lengths
                    .iter()
                    .map(named)
                    .collect::<Option<Vec<_>>>()?
                    .join(","),
            )
        }
        _ => None,
    };
    let words = match (word(value), value) {
        (Some(word), _) => Some(vec![word]),
        (None, DeValue::Array(items)) if setting.takes_several() => {
            items.iter().map(|item| word(item.get_ref())).collect()
        }
        _ => None,
    };
    words.ok_or_else(|| {
        let Setting {
            name, value: kind, ..
        } = setting;
        Error::invalid(format!("`{name}` cannot be this {}", value.type_str())).with_fix(
            match setting.arity {
                Arity::Switch => format!("write {name} = true"),
                Arity::One if *kind == "N" => format!("write one number, such as {name} = 10"),
                Arity::One => format!("write one value: {name} = \"{kind}\""),
                Arity::Repeated | Arity::Many => {
                    format!("write one value or a list: {name} = [\"{kind}\"]")
                }
            },
        )
    })
}

/// Parses where a Python environment comes from: a path, a list of requirements, or a table with
/// either. An error comes with its offset in the file.
fn environment_source(
    value: &Spanned<DeValue>,
) -> std::result::Result<EnvironmentSource, (usize, Error)> {
    let error_at = |value: &Spanned<DeValue>, cause: &str| {
        let fix = "write path = \".venv/bin/python\", or requirements = [\"zarr==2.18.*\"] and perhaps python = \"3.12\"";
        (value.span().start, Error::invalid(cause).with_fix(fix))
    };
    let text = |value: &Spanned<DeValue>| {
        value
            .get_ref()
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| error_at(value, "this must be text in quotes"))
    };
    let list = |value: &Spanned<DeValue>| match value.get_ref() {
        DeValue::Array(items) => items.iter().map(text).collect(),
        _ => text(value).map(|one| vec![one]),
    };
    let table = match value.get_ref() {
        DeValue::Table(table) => table,
        DeValue::Array(_) => {
            return Ok(EnvironmentSource::Requirements {
                packages: list(value)?,
                python: None,
            });
        }
        _ => return text(value).map(EnvironmentSource::Path),
    };
    let mut path = None;
    let mut packages = None;
    let mut python = None;
    for (key, value) in table {
        match key.get_ref().to_lowercase().as_str() {
            "path" => path = Some(text(value)?),
            "requirements" => packages = Some(list(value)?),
            "python" => python = Some(text(value)?),
            other => {
                return Err((
                    key.span().start,
                    Error::unknown("key", other, &["path", "requirements", "python"]),
                ));
            }
        }
    }
    match (path, packages, python) {
        (Some(path), None, None) => Ok(EnvironmentSource::Path(path)),
        (None, Some(packages), python) => Ok(EnvironmentSource::Requirements { packages, python }),
        _ => Err(error_at(
            value,
            "an environment needs either a path or requirements",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Spec> {
        let mut spec = Spec::default();
        apply(&mut spec, text).map(|()| spec)
    }

    #[test]
    fn keys_and_shapes_take_their_usual_spellings() {
        let spec =
            parse("Shape = [30, 20]\nchunks = [[5, -1], '2x2']\nin_flight = 4\nquick = true")
                .unwrap();
        assert_eq!(
            spec.data
                .shape
                .as_ref()
                .and_then(chunkbench_model::shape::Shape::exact)
                .as_deref(),
            Some(&[30, 20][..])
        );
        assert_eq!(spec.given("chunks"), ["5x-1", "2x2"]);
        assert_eq!(
            (&spec.reading.in_flight[..], spec.run.quick),
            (&[4][..], true)
        );
    }

    #[test]
    fn environments_keep_their_order() {
        let spec =
            parse("[python.old]\nrequirements = ['zarr==2.18.*']\n[python.new]\npath = 'py'")
                .unwrap();
        assert_eq!(
            spec.reading.environments[0].origin,
            EnvironmentSource::Requirements {
                packages: vec!["zarr==2.18.*".into()],
                python: None
            }
        );
        assert_eq!(
            spec.reading.environments[1],
            Environment {
                name: "new".into(),
                origin: EnvironmentSource::Path("py".into())
            }
        );
    }

    #[test]
    fn one_name_stands_for_one_interpreter() {
        assert_eq!(
            parse("python = ['a=x', 'a=x', 'b=x']")
                .unwrap()
                .reading
                .environments
                .len(),
            2
        );
        let error = parse("python = ['a=x', 'a=y']").unwrap_err().to_string();
        assert!(error.contains("two environments are named `a`"), "{error}");
    }

    #[test]
    fn errors_give_the_line_and_the_nearest_key() {
        let error = |text| parse(text).unwrap_err().to_string();
        assert_eq!(
            error("\nchunk = '1x1'"),
            "line 2: unknown key `chunk`\n  did you mean `chunks`?"
        );
        assert!(
            error("\n\nrepeats = [1, 2]").starts_with("line 3: `repeats` cannot be this array")
        );
        assert!(
            error("[python.a]\n\nrequirement = []").contains("line 3: unknown key `requirement`")
        );
        assert!(error("seed = 1\ncodec = zstd").starts_with("line 2: "));
    }
}
