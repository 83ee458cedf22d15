//! Conversions for protocols whose messages are lists of little-endian 32-bit words.

/// The bytes of `words`, in little-endian order.
pub fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The little-endian words in `bytes`. Up to three bytes at the end are ignored.
pub fn words_of(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

/// Splits a 64-bit field into its low and its high word.
pub fn wide(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// Joins the two words of a 64-bit field.
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}
