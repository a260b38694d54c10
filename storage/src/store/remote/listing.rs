//! Lets a bucket's listing hold *odd* names such as `a//b`, which are valid keys but not valid
//! paths.
//!
//! `object_store` fails a whole listing on one odd name. So before it sees the XML, we put a marker
//! character into each odd name, which makes the name a valid path that we can recognise later.

/// The marker. Unicode sets this character aside for a program's own use, so no real name has it.
const MARK: char = '\u{fdd0}';
/// The XML elements that hold a key or a folder, on S3, GCS and Azure.
const NAME_ELEMENTS: [&str; 3] = ["Key", "Prefix", "Name"];

/// Returns the XML of a listing, with a mark in each name that could not be part of a path.
pub(super) fn mark_odd_names(listing: &str) -> String {
    let mut marked = String::with_capacity(listing.len());
    // Each piece looks like `Key>a/b<`: a tag without its `<`, the text, and the next `<`.
    for piece in listing.split_inclusive('<') {
        match piece
            .split_once('>')
            .filter(|(tag, _)| NAME_ELEMENTS.contains(tag))
        {
            Some((tag, rest)) => {
                let name = rest.trim_end_matches('<');
                marked.extend([tag, ">", &mark(name), &rest[name.len()..]]);
            }
            None => marked.push_str(piece),
        }
    }
    marked
}

/// Puts the marker before each part of a name that is empty, `.` or `..`, and in place of each
/// control character.
fn mark(name: &str) -> String {
    let mut marked = String::with_capacity(name.len());
    for part in name.split_inclusive('/') {
        if matches!(part.trim_end_matches('/'), "" | "." | "..") {
            marked.push(MARK);
        }
        for (offset, c) in part.char_indices() {
            let is_control =
                c.is_ascii_control() || (c == '&' && is_control_reference(&part[offset..]));
            marked.push(if is_control { MARK } else { c });
        }
    }
    marked
}

/// Returns whether a text starts with the XML reference of a control character, such as `&#x9;`.
fn is_control_reference(text: &str) -> bool {
    let Some((number, _)) = text
        .strip_prefix("&#")
        .and_then(|rest| rest.split_once(';'))
    else {
        return false;
    };
    let code = match number.strip_prefix('x') {
        Some(hex) => u8::from_str_radix(hex, 16),
        None => number.parse(),
    };
    code.is_ok_and(|code| code.is_ascii_control())
}

/// Returns whether a listed name was marked. Its object cannot be read or removed.
pub(crate) fn has_odd_name(key: &str) -> bool {
    key.contains(MARK)
}

/// Returns a listed name without its markers, for a message.
pub(crate) fn original_name(key: &str) -> String {
    key.replace(MARK, "")
}

#[cfg(test)]
mod tests {
    use object_store::path::Path;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn only_a_name_that_is_no_path_is_marked_and_then_it_is_one(name in "[a./é\t]{1,8}") {
            let listing = mark_odd_names(&format!("<Contents><Key>{name}</Key><ETag>//</ETag></Contents>"));
            let marked = listing.strip_prefix("<Contents><Key>").unwrap();
            let marked = marked.strip_suffix("</Key><ETag>//</ETag></Contents>").unwrap();
            prop_assert!(Path::parse(marked).is_ok());
            prop_assert_eq!(has_odd_name(marked), Path::parse(&name).is_err() || name.starts_with('/'));
            prop_assert_eq!(original_name(marked), name.replace('\t', ""));
        }
    }

    #[test]
    fn a_reference_is_marked_only_if_it_is_a_control_character() {
        let odd = ["a&#x9;", "a&#13;", "a&#34;", "a&amp;#9;"].map(|name| has_odd_name(&mark(name)));
        assert_eq!(odd, [true, true, false, false]);
    }
}
