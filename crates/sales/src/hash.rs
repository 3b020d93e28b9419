//! The short hash that stored steps, decisions and customer codes use.

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Returns the first 64 bits of the SHA-256 of `value`, in hexadecimal. The keys of an object are
/// sorted first.
pub(crate) fn hash_json(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    hex::encode(&Sha256::digest(sorted.to_string())[..8])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hash_is_stable() {
        assert_eq!(hash_json(&json!({"b": 2, "a": 1})), "43258cff783fe703");
    }
}
