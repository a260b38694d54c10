//! Seeded random numbers. A saved seed must give the same selections in every release, which no
//! general library promises, so the generator (`SplitMix64`) is spelled out here.

/// The step of `SplitMix64`: 2^64 divided by the golden ratio.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// Returns the random number at `position` of the stream `seed`.
#[inline]
pub fn hash(seed: u64, position: u64) -> u64 {
    let z = seed.wrapping_add(position.wrapping_add(1).wrapping_mul(GOLDEN));
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// Returns a stable 64-bit digest of some text.
pub fn digest(text: &str) -> u64 {
    text.bytes().fold(0, |state, byte| hash(state, byte.into()))
}

/// Turns random bits into a number that is at least 0 and below 1.
#[inline]
pub fn unit(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// A stream of random numbers.
#[derive(Clone, Debug)]
pub struct Random {
    seed: u64,
    position: u64,
}

impl Random {
    /// Returns the stream for one purpose under a seed. Different purposes are independent.
    pub fn new(seed: u64, purpose: &str) -> Self {
        Self {
            seed: hash(digest(purpose), seed),
            position: 0,
        }
    }

    /// Returns the next 64 bits.
    pub fn bits(&mut self) -> u64 {
        self.position += 1;
        hash(self.seed, self.position)
    }

    /// Returns the next number, which is below `bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Puts the items in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }

    /// `count` different numbers below `bound`, sorted (Floyd's method).
    pub fn distinct(&mut self, count: u64, bound: u64) -> Vec<u64> {
        let mut chosen = std::collections::BTreeSet::new();
        for top in bound - count.min(bound)..bound {
            let is_new = chosen.insert(self.below(top + 1));
            if !is_new {
                chosen.insert(top);
            }
        }
        chosen.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stream_is_splitmix64() {
        // The first outputs of the published algorithm for the seed 1234567.
        assert_eq!(super::hash(1_234_567, 0), 6_457_827_717_110_365_317);
        assert_eq!(super::hash(1_234_567, 1), 3_203_168_211_198_807_973);
    }
}
