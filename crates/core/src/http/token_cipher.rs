//! Encrypts OAuth tokens for storage.
//!
//! The stored value is a 24-byte nonce followed by the XChaCha20-Poly1305 ciphertext of a JSON
//! object, with the endpoint's name as associated data. No SQL migration can convert it, so neither
//! the layout nor the key derivation may change.

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    credentials::{ExposeSecret, Secret},
    oauth::Tokens,
};

const KEY_DERIVATION_PREFIX: &str = "sluis token key\0";

pub type Nonce = [u8; 24];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Plaintext<T> {
    access: T,
    refresh: Option<T>,
}

pub fn encrypt_tokens(secret: &Secret, endpoint: &str, tokens: &Tokens, nonce: Nonce) -> Vec<u8> {
    let plaintext = Plaintext { access: &tokens.access, refresh: tokens.refresh.as_ref() };
    let plaintext = serde_json::to_vec(&plaintext).expect("strings serialize to JSON");
    let ciphertext = create_cipher(secret)
        .encrypt(&nonce.into(), Payload { msg: &plaintext, aad: endpoint.as_bytes() });
    [&nonce[..], &ciphertext.expect("tokens are far below the cipher's limit")].concat()
}

/// Returns `None` if `ciphertext` was encrypted with another `secret`, or for another `endpoint`.
pub fn decrypt_tokens(secret: &Secret, endpoint: &str, ciphertext: &[u8]) -> Option<Tokens> {
    let (nonce, ciphertext): (&Nonce, _) = ciphertext.split_first_chunk()?;
    let plaintext = create_cipher(secret)
        .decrypt(&(*nonce).into(), Payload { msg: ciphertext, aad: endpoint.as_bytes() });
    let Plaintext { access, refresh } = serde_json::from_slice(&plaintext.ok()?).ok()?;
    Some(Tokens { access, refresh })
}

fn create_cipher(secret: &Secret) -> XChaCha20Poly1305 {
    let key =
        Sha256::new().chain_update(KEY_DERIVATION_PREFIX).chain_update(secret.expose_secret());
    XChaCha20Poly1305::new(&key.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "000102030405060708090a0b0c0d0e0f1011121314151617";
    /// Each refresh token and its ciphertext, computed with libsodium.
    const VECTORS: [(Option<&str>, &str); 2] = [
        (
            Some("refresh-1"),
            "9e7563be98a55a1527af648ad71673470a1da5f7d3c3e968b9cd4d23a5bf100986e6b421315903e8c7f4478b299c73f5aeda13321fc5aaf64bf49d",
        ),
        (
            None,
            "9e7563be98a55a1527af648ad71673470a1da5f7d3c3e968b9cd4d23a5bf104581efbe2e2b35f2565e6132f0d8681ac891b1aaa8",
        ),
    ];

    #[test]
    fn ciphertext_equals_fixed_vectors() {
        let secret = Secret::from("client-secret");
        for (refresh, ciphertext) in VECTORS {
            let expected = hex::decode([NONCE, ciphertext].concat()).unwrap();
            let tokens = decrypt_tokens(&secret, "books", &expected).unwrap();
            assert_eq!((&*tokens.access, tokens.refresh.as_deref()), ("access-1", refresh));
            let nonce = *expected.first_chunk().unwrap();
            assert_eq!(encrypt_tokens(&secret, "books", &tokens, nonce), expected);
        }
    }

    #[test]
    fn decryption_rejects_other_secret_other_endpoint_and_truncation() {
        let secret = Secret::from("client-secret");
        let ciphertext = hex::decode([NONCE, VECTORS[0].1].concat()).unwrap();
        assert!(decrypt_tokens(&Secret::from("other-secret"), "books", &ciphertext).is_none());
        assert!(decrypt_tokens(&secret, "shop", &ciphertext).is_none());
        for length in 0..ciphertext.len() {
            assert!(decrypt_tokens(&secret, "books", &ciphertext[..length]).is_none());
        }
    }
}
