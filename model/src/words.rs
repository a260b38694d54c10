//! A macro for enums whose values are spelled as words in a flag or a result.

/// Defines an enum with a word for each variant, and implements `FromStr`, `Display` and serde for
/// it. Further words after a `|` are only parsed. The literal after the enum's name says what to
/// call such a word in an error.
#[macro_export]
macro_rules! enum_of_words {
    ($(#[$meta:meta])* $visibility:vis $name:ident, $what:literal {
        $($variant:ident = $word:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        $visibility enum $name { $(#[doc = $word] #[serde(rename = $word)] $variant,)+ }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match $crate::units::squeeze(text).as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err($crate::Error::unknown($what, text, &[$($word),+])),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }
    };
}
