//! Calls or hits, by their verdict.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limiter::RuleHits;

/// The four verdicts do not overlap.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, prost::Message, ToSchema)]
pub struct Counts {
    #[prost(uint64, tag = "1")]
    pub admitted: u64,
    #[prost(uint64, tag = "2")]
    pub refused: u64,
    /// Over a limit that only counts, and so let through.
    #[prost(uint64, tag = "3")]
    pub shadow_refused: u64,
    /// Answered with an error. Only calls fail; a rule's hits do not.
    #[prost(uint64, tag = "4")]
    pub failed: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// The growth since `earlier`. A count that has fallen has started again from zero.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |now, then| now.checked_sub(then).unwrap_or(now))
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub fn to_array(self) -> [u64; 4] {
        [self.admitted, self.refused, self.shadow_refused, self.failed]
    }

    pub fn from_array([admitted, refused, shadow_refused, failed]: [u64; 4]) -> Self {
        Self { admitted, refused, shadow_refused, failed }
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        let (own, other) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|index| each(own[index], other[index])))
    }
}

impl From<RuleHits> for Counts {
    fn from(RuleHits { admitted, refused, shadow_refused }: RuleHits) -> Self {
        Self { admitted, refused, shadow_refused, failed: 0 }
    }
}

impl From<Counts> for RuleHits {
    fn from(Counts { admitted, refused, shadow_refused, .. }: Counts) -> Self {
        Self { admitted, refused, shadow_refused }
    }
}

/// The number that stands for a name in stored records. Two of 1,000 names share one in about 1 fleet of 8,600,
/// and their figures are then summed.
pub fn id_of(name: &str) -> u32 {
    u32::from_le_bytes(blake3::hash(name.as_bytes()).as_bytes().first_chunk().copied().unwrap_or_default())
}
