//! Making, hashing and comparing secrets.

use std::sync::LazyLock;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::{digest, hmac};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

/// `N` random bytes, as text that is safe in a URL.
pub(crate) fn random_text<const N: usize>() -> String {
    let bytes: [u8; N] =
        aws_lc_rs::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose();
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// A password of letters and digits, which needs no escaping in a shell or a connection string.
pub fn random_password() -> String {
    random_text::<18>().replace(['-', '_'], "x")
}

/// Argon2id with its recommended costs. It takes tens of milliseconds and 19 MiB.
pub(crate) fn hash_password(password: &str) -> String {
    Argon2::default().hash_password(password.as_bytes()).expect("the default costs are valid").to_string()
}

pub(crate) fn verify_password(password: &str, hash: &str) -> bool {
    PasswordHash::new(hash)
        .is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok())
}

/// A quick hash of a password that has been verified. Its key is in this process's memory only.
pub(crate) fn remember_password(password: &str) -> hmac::Tag {
    static KEY: LazyLock<hmac::Key> = LazyLock::new(|| {
        hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("the system has randomness")
    });
    hmac::sign(&KEY, password.as_bytes())
}

/// A token is random and long, so a quick hash is enough.
pub(crate) fn hash_token(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, token.as_bytes()))
}

/// Takes the same time wherever the two differ.
pub(crate) fn same(a: &[u8], b: &[u8]) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(a, b).is_ok()
}
