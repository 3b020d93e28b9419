//! Credentials, and their redaction from all stored or displayed text.

use base64::{Engine, prelude::BASE64_STANDARD};
pub use secrecy::{ExposeSecret, SecretString as Secret};

use super::request::percent_encode;

pub const MASK: &str = "********";

/// The credentials that are added to each request when it is sent.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub headers: Vec<(String, Secret)>,
    pub query: Vec<(String, Secret)>,
    /// The header for a token, if it is not `Authorization: Bearer`.
    pub token_header: Option<String>,
    /// The secrets that sign each request, following Standard Webhooks.
    pub signing_secrets: Vec<Secret>,
    /// Every encoding in which a provider might echo a secret, longest first.
    encodings: Vec<Secret>,
}

impl Credentials {
    pub fn add_bearer(&mut self, token: &Secret) {
        if let Some(header) = self.token_header.clone() {
            return self.add_header(&header, token.clone());
        }
        self.register_secret(token);
        let value = format!("Bearer {}", token.expose_secret());
        self.headers.push(("authorization".into(), value.into()));
    }

    /// Without a password, the user name is the secret.
    pub fn add_basic(&mut self, username: &Secret, password: Option<&Secret>) {
        let parts =
            [username.expose_secret(), password.map_or("", |password| password.expose_secret())];
        let encoded_pair = BASE64_STANDARD.encode(parts.join(":"));
        self.headers.push(("authorization".into(), format!("Basic {encoded_pair}").into()));
        self.register_secret(password.unwrap_or(username));
        self.register_secret(&encoded_pair.into());
    }

    pub fn add_header(&mut self, name: &str, value: Secret) {
        self.register_secret(&value);
        // In `Token abc123`, a provider may echo only the second word.
        if let Some((_, token)) = value.expose_secret().rsplit_once(' ') {
            self.register_secret(&token.into());
        }
        self.headers.push((name.to_ascii_lowercase(), value));
    }

    pub fn add_query(&mut self, name: &str, value: Secret) {
        self.register_secret(&value);
        self.query.push((name.into(), value));
    }

    /// Registers `secret` in each encoding, so that [`Self::redact`] masks it.
    pub fn register_secret(&mut self, secret: &Secret) {
        let plaintext = secret.expose_secret();
        if plaintext.is_empty() {
            return;
        }
        let quoted = serde_json::Value::from(plaintext).to_string();
        let json_escaped = &quoted[1..quoted.len() - 1];
        let form_encoded: String = form_urlencoded::byte_serialize(plaintext.as_bytes()).collect();
        for encoding in [
            plaintext,
            json_escaped,
            &json_escaped.replace('/', "\\/"),
            &percent_encode(plaintext),
            &form_encoded,
        ] {
            if self.encodings.iter().all(|known| known.expose_secret() != encoding) {
                self.encodings.push(encoding.into());
            }
        }
        self.encodings.sort_by_key(|encoding| std::cmp::Reverse(encoding.expose_secret().len()));
    }

    /// Masks registered secrets and replaces NUL characters, so that `text` can be stored or
    /// logged.
    pub fn redact(&self, text: &str) -> String {
        let mask = |text: String, secret: &Secret| text.replace(secret.expose_secret(), MASK);
        self.encodings.iter().fold(text.into(), mask).replace('\0', "\u{fffd}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn echoed_secret_is_redacted_in_every_encoding() {
        let mut credentials = Credentials::default();
        credentials.add_query("key", "a/b c\"d".into());
        credentials.add_basic(&"shop".into(), Some(&"hunter2".into()));
        credentials.add_header("X-Auth", "Token t0ken".into());
        let echo = r#"a/b c"d a\/b c\"d a%2Fb%20c%22d a%2Fb+c%22d c2hvcDpodW50ZXIy hunter2 t0ken"#;
        assert_eq!(credentials.redact(echo), [MASK; 7].join(" "));
        assert!(!format!("{credentials:?}").contains("hunter2"));
    }
}
