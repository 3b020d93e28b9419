//! Webhook signatures: verification of incoming webhooks, and signing of callbacks.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::credentials::{ExposeSecret, Secret};
use crate::{named_enum, value::time::Timestamp};

/// The maximum difference between a signed timestamp and the local time.
const TIMESTAMP_TOLERANCE: Duration = Duration::from_secs(300);

named_enum! {
    pub enum Scheme {
        /// HMAC-SHA256 of the body, in base64 or hex, with an optional `sha256=` prefix.
        Hmac,
        /// `t=TIME,v1=HEX`, over `TIME.BODY`.
        Timestamped,
        /// Standard Webhooks.
        Standard,
        /// The secret itself, with an optional `Bearer` prefix.
        Token,
    }
}

#[derive(Debug)]
pub struct Verifier {
    pub scheme: Scheme,
    pub header: String,
    /// Any of these secrets is accepted, which allows rotation.
    pub secrets: Vec<Secret>,
}

/// The reason that a webhook is not authentic.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("a signature header is missing")]
    MissingHeader,
    #[error("the token is invalid")]
    InvalidToken,
    #[error("the signature is invalid")]
    InvalidSignature,
    #[error("the signature has no valid timestamp")]
    InvalidTimestamp,
    #[error("the signature's timestamp is more than five minutes from the server's time")]
    TimestampOutOfRange,
}

impl Verifier {
    pub fn verify(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<(), SignatureError> {
        let get_header = |name: &str| {
            headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .map(str::trim)
                .ok_or(SignatureError::MissingHeader)
        };
        let provided = get_header(&self.header)?;
        let get_raw_key = |secret: &Secret| Some(secret.expose_secret().as_bytes().to_vec());
        let (prefix, signatures, get_key): (_, Vec<_>, fn(&Secret) -> _) = match self.scheme {
            Scheme::Token => {
                let provided = Sha256::digest(provided.strip_prefix("Bearer ").unwrap_or(provided));
                let matches_token = |secret: &Secret| {
                    Sha256::digest(secret.expose_secret()).ct_eq(&provided).into()
                };
                return self
                    .secrets
                    .iter()
                    .any(matches_token)
                    .then_some(())
                    .ok_or(SignatureError::InvalidToken);
            }
            Scheme::Hmac => {
                let provided = provided.strip_prefix("sha256=").unwrap_or(provided);
                (
                    String::new(),
                    [hex::decode(provided).ok(), BASE64_STANDARD.decode(provided).ok()]
                        .into_iter()
                        .flatten()
                        .collect(),
                    get_raw_key,
                )
            }
            Scheme::Timestamped => {
                let get_fields = |name| {
                    provided.split(',').filter_map(move |field| field.trim().strip_prefix(name))
                };
                let time = validate_timestamp(get_fields("t=").next().unwrap_or_default(), now)?;
                (
                    format!("{time}."),
                    get_fields("v1=").filter_map(|signature| hex::decode(signature).ok()).collect(),
                    get_raw_key,
                )
            }
            Scheme::Standard => {
                let prefix = format!(
                    "{}.{}.",
                    get_header("webhook-id")?,
                    validate_timestamp(get_header("webhook-timestamp")?, now)?
                );
                let signatures = provided.split(' ').filter_map(|signature| {
                    BASE64_STANDARD.decode(signature.strip_prefix("v1,")?).ok()
                });
                (prefix, signatures.collect(), decode_standard_key)
            }
        };
        let is_provided = |expected: Vec<u8>| {
            signatures.iter().any(|signature| signature.ct_eq(&expected).into())
        };
        let mut expected_signatures =
            self.secrets.iter().filter_map(get_key).map(|key| compute_mac(&key, &prefix, body));
        expected_signatures.any(is_provided).then_some(()).ok_or(SignatureError::InvalidSignature)
    }
}

/// Decodes the key of a Standard Webhooks secret: base64, with an optional `whsec_` prefix.
pub fn decode_standard_key(secret: &Secret) -> Option<Vec<u8>> {
    let text = secret.expose_secret();
    BASE64_STANDARD
        .decode(text.strip_prefix("whsec_").unwrap_or(text))
        .ok()
        .filter(|key| !key.is_empty())
}

/// Returns the value of `webhook-signature`, with one signature for each secret.
pub fn sign_webhook(secrets: &[Secret], id: &str, seconds: u64, body: &[u8]) -> String {
    let signature = |key: Vec<u8>| {
        format!(
            "v1,{}",
            BASE64_STANDARD.encode(compute_mac(&key, &format!("{id}.{seconds}."), body))
        )
    };
    secrets.iter().filter_map(decode_standard_key).map(signature).collect::<Vec<_>>().join(" ")
}

fn compute_mac(key: &[u8], prefix: &str, body: &[u8]) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(prefix).chain_update(body).finalize().into_bytes().to_vec()
}

fn validate_timestamp(seconds: &str, now: Timestamp) -> Result<&str, SignatureError> {
    let signed_at = Timestamp::default()
        + Duration::from_secs(seconds.parse().map_err(|_| SignatureError::InvalidTimestamp)?);
    (signed_at.duration_since(now).max(now.duration_since(signed_at)) <= TIMESTAMP_TOLERANCE)
        .then_some(seconds)
        .ok_or(SignatureError::TimestampOutOfRange)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "whsec_c2x1aXMtdGVzdC1rZXk=";
    const BODY: &[u8] = br#"{"a": "\u2028\/"}"#;

    fn verify_signature(
        scheme: Scheme,
        signature: &str,
        body: &[u8],
        seconds: u64,
    ) -> Result<(), SignatureError> {
        let headers =
            [("signature", signature), ("webhook-id", "m1"), ("webhook-timestamp", "1800000000")];
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let verifier = Verifier {
            scheme,
            header: "signature".into(),
            secrets: vec!["bmV3".into(), SECRET.into()],
        };
        verifier.verify(&headers, body, Timestamp::default() + Duration::from_secs(seconds))
    }

    /// These were computed with Python's `hmac`.
    const SIGNATURES: [(Scheme, &str); 4] = [
        (Scheme::Hmac, "ftI+BGCKeNA9DjABHEgrIH+mhzBKxIoGTg1v4FMow0A="),
        (Scheme::Hmac, "sha256=7ed23e04608a78d03d0e30011c482b207fa687304ac48a064e0d6fe05328c340"),
        (
            Scheme::Timestamped,
            "t=1800000000,v1=00,v1=493dd7f5034ffafb2bbdea1349249ce71b0c1e38c9e315ea0e5b209b6f55cc7d",
        ),
        (Scheme::Standard, "v1a,AA== v1,0RraZdwcgR0aY2i1kNrH5x0FeWDwflgJ3zNlCugpDZM="),
    ];

    #[test]
    fn signature_is_valid_for_exact_body_with_any_secret() {
        for (scheme, signature) in SIGNATURES {
            assert_eq!(verify_signature(scheme, signature, BODY, 1_800_000_300), Ok(()));
            assert_eq!(
                verify_signature(scheme, signature, &[BODY, b" "].concat(), 1_800_000_000),
                Err(SignatureError::InvalidSignature)
            );
            assert!(verify_signature(scheme, "", BODY, 1_800_000_000).is_err());
        }
        assert!(SIGNATURES[3].1.ends_with(&sign_webhook(
            &[SECRET.into()],
            "m1",
            1_800_000_000,
            BODY
        )));
    }

    #[test]
    fn expired_or_future_timestamp_and_invalid_token_are_rejected() {
        for (scheme, signature) in &SIGNATURES[2..] {
            assert!(verify_signature(*scheme, signature, BODY, 1_800_000_301).is_err());
            assert!(verify_signature(*scheme, signature, BODY, 1_799_999_699).is_err());
        }
        assert_eq!(verify_signature(Scheme::Token, &format!("Bearer {SECRET}"), b"", 0), Ok(()));
        assert!(verify_signature(Scheme::Token, &SECRET[1..], b"", 0).is_err());
    }
}
