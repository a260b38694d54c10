//! Another program's words, made fit for a result.

const SHOWN_CHARS: usize = 600;
/// The variables with credentials that a worker inherits.
const SECRETS: [&str; 8] = [
    "AWS_SESSION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_ACCESS_KEY_ID",
    "AZURE_STORAGE_CONNECTION_STRING",
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_CLIENT_SECRET",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
];

/// One short line, with no credentials in it.
pub(super) fn presentable(text: &str) -> String {
    let secrets = SECRETS.map(std::env::var);
    // A test server's keys may be as short as a common word.
    let secrets = secrets.iter().flatten().filter(|secret| secret.len() >= 6);
    let text = secrets.fold(text.to_owned(), |text, secret| {
        text.replace(secret, "[hidden]")
    });
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|w| !w.is_empty())
        .collect();
    let line = words.join(" ");
    line.char_indices()
        .nth(SHOWN_CHARS)
        .map_or(line.clone(), |(end, _)| format!("{}...", &line[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_becomes_one_short_line() {
        assert_eq!(presentable("a\n  b\x1b[0m"), "a b [0m");
        assert_eq!(
            presentable(&"é".repeat(5000)).chars().count(),
            SHOWN_CHARS + 3
        );
    }
}
