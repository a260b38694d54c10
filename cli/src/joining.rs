//! The flags that say how INPUT's files become one dataset, or that they stay apart, for the verbs
//! that have no table of settings.

use chunkbench::{Result, Spec};

#[derive(clap::Args)]
pub(crate) struct JoinFlags {
    /// Join the files along this axis, or along `obs` for AnnData. Files with other variables are
    /// merged, and files without the axis are stacked
    #[arg(long, value_name = "AXIS")]
    concat: Option<String>,
    /// The variable or attribute that orders them, or `file-name` [default: the axis's coordinate
    /// or time variable]
    #[arg(long, value_name = "NAME", requires = "concat")]
    order_by: Option<String>,
    /// The genes of joined AnnData files: outer for those of any file, or inner for those of all
    /// [default: outer]
    #[arg(long, value_name = "GENES", requires = "concat")]
    join: Option<String>,
    /// Put AnnData's cells in an order drawn from --seed
    #[arg(long)]
    shuffle_rows: bool,
    /// The seed of that order [default: 0]
    #[arg(long, value_name = "N", requires = "shuffle_rows")]
    seed: Option<String>,
    /// Take each file by itself, under its own relative name
    #[arg(long, conflicts_with = "concat")]
    pub(crate) each: bool,
}

impl JoinFlags {
    /// Returns `spec` with these flags set.
    pub(crate) fn added_to(&self, mut spec: Spec) -> Result<Spec> {
        let shuffle_rows = self.shuffle_rows.then(|| "true".to_owned());
        for (name, value) in [
            ("concat", &self.concat),
            ("order-by", &self.order_by),
            ("join", &self.join),
            ("shuffle-rows", &shuffle_rows),
            ("seed", &self.seed),
        ] {
            if let Some(value) = value {
                spec.set(name, [value])?;
            }
        }
        Ok(spec)
    }
}
