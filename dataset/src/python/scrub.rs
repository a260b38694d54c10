//! Cleaning the text that another program printed, so that it can go into a message or a result.

/// Longer text is cut to this many characters.
const SHOWN_CHARS: usize = 600;
/// The environment variables with credentials. The programs that we start inherit them, and might
/// print their values.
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

/// Makes text into one short line, with no credentials in it.
pub(super) fn presentable(text: &str) -> String {
    let mut text = text.to_owned();
    for name in SECRETS {
        // A very short key, such as a test server's, may be a common word. Hiding it would garble
        // the text.
        if let Ok(secret) = std::env::var(name)
            && secret.len() >= 6
        {
            text = text.replace(&secret, "[hidden]");
        }
    }
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    let line = words.join(" ");
    match line.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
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
