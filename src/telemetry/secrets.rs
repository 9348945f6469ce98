//! Keeps credentials out of what Weir writes of the requests that it has seen: the *mask* that stands for a
//! credential, such as `sk_…9f2a07c1b3de`, and the keyed digest that stands for any value.
//!
//! Like the log, this is set up once for the process. Until then nothing is masked, so the commands show a rule file
//! as it is.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use ring::digest::{Context, SHA256};
use smallvec::SmallVec;

const ELLIPSIS: &str = "…";
const MASK_DIGITS: usize = 12;
/// The longest start of a value, such as `sk_`, that a mask keeps.
const MAX_PREFIX_BYTES: usize = 5;
/// The endings of keys that name a credential, in any case and with any punctuation.
const NAMES: [&str; 17] = [
    "accesskey",
    "apikey",
    "appkey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "licensekey",
    "password",
    "secret",
    "secretkey",
    "session",
    "sessionid",
    "subscriptionkey",
    "token",
];
/// The starts of well-known kinds of credential.
const PREFIXES: [&str; 17] = [
    "AIza",
    "AKIA",
    "Basic ",
    "Bearer ",
    "bearer ",
    "eyJ",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "pk_",
    "rk_",
    "sk-",
    "sk_",
    "whsec_",
    "xoxb-",
    "xoxp-",
];
/// A value with one of `PREFIXES` has at least this many bytes after it.
const LEAST_AFTER_PREFIX: usize = 8;

static KEYS: LazyLock<ArcSwap<Keys>> = LazyLock::new(|| {
    let key = format!("{:032x}", u128::from_le_bytes(random_bytes()));
    ArcSwap::from_pointee(Keys { masks: false, salt: String::new(), key, key_id: None })
});

#[derive(Clone)]
struct Keys {
    masks: bool,
    /// The operator's key. If there is one, `key` is not used.
    salt: String,
    key: String,
    /// The id under which `key` is stored. `None` while it is this process's own.
    key_id: Option<String>,
}

fn random_bytes() -> [u8; 16] {
    let generated = ring::rand::generate(&ring::rand::SystemRandom::new());
    generated.map_or_else(|_| fastrand::u128(..).to_le_bytes(), ring::rand::Random::expose)
}

pub(super) fn set_up(masks: bool, salt: &str) {
    KEYS.rcu(|keys| Keys { masks, salt: salt.to_owned(), ..Keys::clone(keys) });
}

/// The key of the digests, unless it is the operator's. The nodes must agree on one.
pub fn key_to_share() -> Option<String> {
    let keys = KEYS.load();
    keys.salt.is_empty().then(|| keys.key.clone())
}

/// Takes a stored key, unless one with a lower id is in use.
pub fn adopt_key(id: &str, key: &str) {
    KEYS.rcu(|keys| match keys.key_id.as_deref().is_none_or(|own| id < own) {
        true => Arc::new(Keys { key: key.to_owned(), key_id: Some(id.to_owned()), ..Keys::clone(keys) }),
        false => Arc::clone(keys),
    });
}

fn hash_with(key: &str, value: &[u8]) -> u64 {
    let mut context = Context::new(&SHA256);
    context.update(key.as_bytes());
    context.update(value);
    u64::from_be_bytes(context.finish().as_ref().first_chunk().copied().unwrap_or_default())
}

fn hash(value: &[u8]) -> u64 {
    let keys = KEYS.load();
    hash_with(if keys.salt.is_empty() { &keys.key } else { &keys.salt }, value)
}

/// What stands for a value where none may show.
pub fn digest(value: &[u8]) -> String {
    format!("sha256:{:016x}", hash(value))
}

/// The value's mask, whether or not it is a credential. Its digits are the first of the value's digest.
pub fn mask(value: &[u8]) -> String {
    mask_with(hash(value), value)
}

fn mask_with(hash: u64, value: &[u8]) -> String {
    let start = value.iter().take(MAX_PREFIX_BYTES).position(|byte| !byte.is_ascii_lowercase());
    let start =
        start.filter(|end| b"_-".contains(&value[*end]) && value.len() > end + 2 * LEAST_AFTER_PREFIX);
    let prefix = String::from_utf8_lossy(start.map_or(&[], |end| &value[..=end]));
    format!("{prefix}{ELLIPSIS}{:0MASK_DIGITS$x}", hash >> (64 - 4 * MASK_DIGITS))
}

/// An entry's value as it may be shown.
pub fn masked<'a>(key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    match KEYS.load().masks && is_credential(key, value) {
        true => mask(value).into_bytes().into(),
        false => value.into(),
    }
}

/// As `masked`, in the name of a rule or a metric. A name must be the same on every node from before any has reached
/// the store, so only the operator's key goes into it. A pattern such as `trial-*` is no credential.
pub fn masked_in_name<'a>(key: &[u8], value: &'a [u8]) -> Cow<'a, [u8]> {
    let keys = KEYS.load();
    let is_pattern =
        matches!(value, [b'*' | b'^', ..] | [.., b'*']) || value == super::family::OVERFLOW.as_bytes();
    match keys.masks && !is_pattern && is_credential(key, value) {
        true => mask_with(hash_with(&keys.salt, value), value).into_bytes().into(),
        false => value.into(),
    }
}

/// `masked_in_name` for text.
pub fn masked_text(key: &str, value: &str) -> String {
    String::from_utf8_lossy(&masked_in_name(key.as_bytes(), value.as_bytes())).into_owned()
}

pub fn is_mask(value: &[u8]) -> bool {
    value.split_last_chunk::<MASK_DIGITS>().is_some_and(|(start, digits)| {
        let prefix = start.strip_suffix(ELLIPSIS.as_bytes());
        prefix.is_some_and(|it| it.len() <= MAX_PREFIX_BYTES && str::from_utf8(it).is_ok())
            && is_hex(digits, MASK_DIGITS)
    })
}

/// Whether this stands for a value, as a mask or as a digest.
pub fn is_hidden(value: &[u8]) -> bool {
    is_mask(value) || value.strip_prefix(b"sha256:").is_some_and(|digits| is_hex(digits, 16))
}

fn is_hex(digits: &[u8], length: usize) -> bool {
    digits.len() == length && digits.iter().all(u8::is_ascii_hexdigit)
}

/// Whether the key's name or the value's own shape says that the value is a credential.
pub fn is_credential(key: &[u8], value: &[u8]) -> bool {
    let has_prefix = |prefix: &&str| {
        value.starts_with(prefix.as_bytes()) && value.len() >= prefix.len() + LEAST_AFTER_PREFIX
    };
    let mut parameters = value.split(|byte| b"?&".contains(byte)).skip(1);
    let is_secret_parameter = |parameter: &[u8]| {
        let name = parameter.split(|byte| *byte == b'=').next().unwrap_or_default();
        name == b"key" || names_credential(name)
    };
    !value.is_empty()
        && (names_credential(key)
            || PREFIXES.iter().any(has_prefix)
            || value.split(|byte| !byte.is_ascii_alphanumeric()).any(looks_random)
            || parameters.any(is_secret_parameter))
}

fn names_credential(key: &[u8]) -> bool {
    let letters = key.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase);
    let letters = SmallVec::<[u8; 64]>::from_iter(letters);
    NAMES.iter().any(|name| letters.ends_with(name.as_bytes()))
}

/// Whether a run of letters and digits has 128 bits or so, which no word and no part of a UUID does.
fn looks_random(run: &[u8]) -> bool {
    let has = |kind: fn(&u8) -> bool| run.iter().any(kind);
    run.len() >= 20
        && has(u8::is_ascii_digit)
        && ((has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase))
            || (run.len() >= 32 && has(u8::is_ascii_alphabetic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_known_by_its_key_or_its_shape() {
        let is_one = |entry: &str| {
            let (key, value) = entry.split_once('=').unwrap();
            is_credential(key.as_bytes(), value.as_bytes())
        };
        for entry in [
            "api_key=a",
            "X-API-Key=a",
            "accessToken=a",
            "authorization=a",
            "session_id=a",
            "user=sk_live_abcdefgh",
            "rule-0-match-0=Bearer abcdefgh",
            "user=eyJhbGciOi.e30.x",
            "user=0123456789abcdef0123456789abcdef",
            "user=acme_4eC39HqLyjWDarjtT1zdp7dc",
            "path=/v1/maps?q=a&key=b",
            "path=/in?access_token=b",
        ] {
            assert!(is_one(entry), "{entry}");
        }
        for entry in [
            "api_key=",
            "generic_key=a",
            "key=a",
            "meter=tokens",
            "tokens=a",
            "author=a",
            "user=sk_a",
            "org=cus_NffrFeUfNV2Hib",
            "user=123e4567-e89b-12d3-a456-426614174000",
            "ip=2001:db8::1",
            "path=/a?monkey=b",
            "route=httproute/default/api/rule/0/match/0/*",
        ] {
            assert!(!is_one(entry), "{entry}");
        }
    }

    #[test]
    fn a_digest_is_sha256_of_the_key_and_the_whole_value() {
        assert_eq!(hash_with("pepper", &[b'k'; 300]), 0x6401_b862_d983_32da);
    }

    #[test]
    fn a_mask_keeps_only_a_short_word_before_a_long_rest() {
        for (value, prefix) in
            [("sk_live_0123456789abcdef", "sk_"), ("my-password", ""), ("secret_0123456789abcdef01", "")]
        {
            let mask = mask_with(0x9f2a_07c1_b3de_0000, value.as_bytes());
            assert_eq!(mask, format!("{prefix}…9f2a07c1b3de"));
            assert!(is_mask(mask.as_bytes()) && !is_mask(value.as_bytes()));
        }
    }
}
