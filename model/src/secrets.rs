//! Removes passwords and signatures from the URLs in a text. Every error and every printed line
//! passes through here.

use std::borrow::Cow;

/// Characters that may follow a URL in a sentence, and are no part of it.
const PUNCTUATION: [char; 7] = ['\'', ':', ',', '.', ';', ')', '\\'];

/// Returns the text without the user, the password and the query of any URL in it.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    if !text.contains(":/") || !text.contains(['@', '?']) {
        return Cow::Borrowed(text);
    }
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((scheme, host_start)) = next_url(rest) {
        kept.push_str(&rest[..host_start]);
        rest = &rest[host_start..];
        rest = &rest[user_length(rest)..];
        let url = rest[..url_length(rest)].trim_end_matches(PUNCTUATION);
        // In a bucket, a `?` that no parameter follows is a wildcard.
        let query_start = url
            .find('?')
            .filter(|&start| is_web(scheme) || url[start..].contains('='));
        if let Some(query_start) = query_start {
            let before_query = &url[..query_start];
            // A URL may hold another, as in `simplecache::https://...`.
            kept.push_str(&without_secrets(before_query));
            rest = &rest[url.len()..];
        }
    }
    kept.push_str(rest);
    Cow::Owned(kept)
}

/// Returns whether a text holds a URL with a user, a password or a query.
pub fn has_secrets(text: &str) -> bool {
    without_secrets(text) != text
}

/// Returns whether a URL's scheme is HTTP or HTTPS.
fn is_web(scheme: &str) -> bool {
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// Returns the scheme of the first URL in a text, and the offset at which its user or host begins.
fn next_url(text: &str) -> Option<(&str, usize)> {
    text.match_indices(":/").find_map(|(colon, _)| {
        let before = &text[..colon];
        let before_scheme = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        let scheme = &before[before_scheme.len()..];
        if text[colon..].starts_with("://") {
            return Some((scheme, colon + "://".len()));
        }
        // A URL that was taken for a file's path has lost one of its slashes.
        let is_known = is_web(scheme) || ["s3", "gs", "az"].contains(&scheme);
        is_known.then_some((scheme, colon + ":/".len()))
    })
}

/// Returns the length of the URL with which a text begins: up to a space, a control character or a
/// quote.
fn url_length(text: &str) -> usize {
    text.find(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '"' | '`'))
        .unwrap_or(text.len())
}

/// Returns the length of the `USER:PASSWORD@` with which a text begins, or 0. The text starts just
/// after a URL's `://`.
fn user_length(text: &str) -> usize {
    let url = &text[..url_length(text)];
    let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
    // In `zip://a::https://host`, the next URL begins where a host would end.
    if authority.contains("::")
        && !authority.contains('@')
        && url[authority.len()..].starts_with("//")
    {
        return 0;
    }
    let host = authority.rsplit('@').next().unwrap_or_default();
    // In `me:123/x@host`, the digits begin a password. A real host with a port mostly has a dot.
    let is_bare_name = host
        .split_once(':')
        .is_some_and(|(name, _)| !name.contains(['.', '[']) && name != "localhost");
    let has_later_at_sign = url[authority.len()..].contains('@');
    let host_is_password =
        has_false_port(host.trim_end_matches(PUNCTUATION)) || (is_bare_name && has_later_at_sign);
    if !host_is_password {
        return authority.len() - host.len();
    }
    // The password holds a slash, a `?` or a space that nobody escaped, so the host is further on.
    let line = text.lines().next().unwrap_or_default();
    let at_sign = url.rfind('@').filter(|&at| at >= authority.len());
    let at_sign = at_sign.or_else(|| Some(url.len() + line[url.len()..].find('@')?));
    at_sign.map_or(authority.len() - host.len(), |at| at + 1)
}

/// Returns whether what looks like `HOST:PORT` has no number for a port. It is then probably a user
/// and the start of a password.
pub(crate) fn has_false_port(host: &str) -> bool {
    let after_ipv6 = host.rsplit(']').next().unwrap_or_default();
    after_ipv6
        .split_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn urls_lose_their_secrets_and_nothing_else() {
        for (text, expected) in [
            (
                "http://me:pw@host:1/r.json?sig=x: cannot read it",
                "http://host:1/r.json: cannot read it",
            ),
            (
                "`s3://b/a?X-Amz-Signature=1` and 'tcp://token@h'",
                "`s3://b/a` and 'tcp://h'",
            ),
            ("/home/https:/me:pw@host/a?x", "/home/https:/host/a"),
            ("https://me:two words@host/a", "https://host/a"),
            (
                "zip://a::https://me:pw@host/a?sig=1",
                "zip://a::https://host/a",
            ),
        ] {
            assert_eq!(without_secrets(text), expected);
        }
        for text in [
            "s3://b/day?.nc",
            "http://127.0.0.1:9000/a@b",
            "http://[::1]:80/a@2",
            "is it a:/b? me@host",
        ] {
            assert_eq!(without_secrets(text), text);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_password_or_signature_is_left(password in "[XY1][XY/?#:é]{0,6}(@X)?", signature in "[XY/=&?]{0,6}Y") {
            let text = format!("cannot read https://me:{password}@host/a?sig={signature}, so stop");
            prop_assert_eq!(without_secrets(&text), "cannot read https://host/a, so stop");
        }

        #[test]
        fn any_text_can_be_given(text in "(http|s3|:|/|//|@|\\?|=|é| |\n|\\]|'){0,14}") {
            prop_assert!(without_secrets(&text).len() <= text.len());
        }
    }
}
