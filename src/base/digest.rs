//! Hashes. SHA-256 is by ring, whose assembly is twice as fast on processors with no instructions
//! for it.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use ring::digest::{Context, SHA256};
use serde::de::{self, Deserialize, Deserializer};

use super::json::Text;
use super::schema::schema_of;

/// Written in lowercase hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

pub struct Hasher(Context);

/// The SHA-256 of some bytes, as it is written.
pub fn sha256(bytes: &[u8]) -> String {
    Digest::of(bytes).to_string()
}

/// For telling values apart, where nobody gains by a collision.
pub fn quick_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Random numbers of one name's own, so that it learns nothing from those of the others.
pub fn seeded_rng(seed: u32, name: &str) -> fastrand::Rng {
    fastrand::Rng::with_seed(Digest::of(format!("{seed} {name}").as_bytes()).first_u64())
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn first_u64(self) -> u64 {
        let [a, b, c, d, e, f, g, h, ..] = self.0;
        u64::from_be_bytes([a, b, c, d, e, f, g, h])
    }

    pub fn to_hex(self) -> [u8; 64] {
        let mut digits = [b'0'; 64];
        // It fails only if the lengths do not fit.
        let _ = hex::encode_to_slice(self.0, &mut digits);
        digits
    }
}

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let mut digest = Digest([0; 32]);
        digest.0.copy_from_slice(self.0.finish().as_ref());
        digest
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.to_hex()).map_err(|_| fmt::Error)?)
    }
}

impl serde::Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.to_hex()).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (Text(text), mut digest) = (Text::deserialize(deserializer)?, Self([0; 32]));
        match hex::decode_to_slice(&*text, &mut digest.0) {
            Ok(()) if digest.to_hex() == text.as_bytes() => Ok(digest),
            _ => Err(de::Error::custom("a hash is not 64 lowercase hexadecimal digits")),
        }
    }
}

schema_of!(Digest, {"description": "A SHA-256.", "type": "string", "pattern": "^[0-9a-f]{64}$"});
