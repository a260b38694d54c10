//! Takes the terminal's flags out of the page's sentences. The page is mailed to people who have
//! never run the command, and its sentences are shared with the terminal or were saved from it.

use crate::model::Page;

/// Returns whether a word is a flag such as `--budget`.
fn is_flag(word: &str) -> bool {
    let name = word.trim_start_matches(['(', '`']).strip_prefix("--");
    name.is_some_and(|name| name.starts_with(|first: char| first.is_ascii_lowercase()))
}

/// Returns a text without the sentences and clauses that name a flag, since those say what to type.
/// The first clause stays whatever it names, and gives its flags as words: `max size`.
pub(crate) fn without_flags(text: &str) -> String {
    if !text.split(' ').any(is_flag) {
        return text.to_owned();
    }
    let words: Vec<&str> = text.split(' ').collect();
    let mut clauses = words.split_inclusive(|word| word.ends_with(['.', ';', ':']));
    let as_words = |word: &&str| {
        if is_flag(word) {
            word.replacen("--", "", 1).replace('-', " ")
        } else {
            (*word).to_owned()
        }
    };
    let mut kept: Vec<String> = clauses.next().into_iter().flatten().map(as_words).collect();
    for clause in clauses {
        if !clause.iter().copied().any(is_flag) {
            kept.extend(clause.iter().map(|&word| word.to_owned()));
        } else if let Some(last) = kept.last_mut().filter(|last| last.ends_with([';', ':'])) {
            // The sentence now ends here.
            last.pop();
            last.push('.');
        }
    }
    kept.join(" ")
}

/// Applies [`without_flags`] to all running text of a page.
pub(crate) fn remove_flags_from(page: &mut Page) {
    let answers = page.answers.iter_mut().map(|(sentence, _)| sentence);
    let remarks = page.advice.iter_mut().flat_map(|card| &mut card.remarks);
    let notes = page.stores.iter_mut().map(|card| &mut card.table.note);
    let lists = [&mut page.notices, &mut page.sentences, &mut page.warnings];
    for text in answers
        .chain(remarks)
        .chain(notes)
        .chain(lists.into_iter().flatten())
    {
        *text = without_flags(text);
    }
}

#[cfg(test)]
mod tests {
    use super::without_flags;

    #[test]
    fn what_to_type_goes_and_what_happened_stays() {
        for (text, plain) in [
            (
                "It timed 2, in 23.9 s; --all shows them. More.",
                "It timed 2, in 23.9 s. More.",
            ),
            (
                "It takes 45.0 MiB. To allow it, add --max-size 49.5MiB.",
                "It takes 45.0 MiB.",
            ),
            ("it passed --memory-limit", "it passed memory limit"),
            ("a <!--b c", "a <!--b c"),
        ] {
            assert_eq!(without_flags(text), plain);
        }
    }
}
