//! Reading the version of a kernel or a program.

/// The first `COUNT` numbers in `text`, such as `[6, 12]` in `6.12.48+deb13`. A missing number is 0.
pub fn version_numbers<const COUNT: usize>(text: &str) -> [u32; COUNT] {
    let runs_of_digits = text.split(|character: char| !character.is_ascii_digit());
    let mut numbers = runs_of_digits.filter_map(|digits| digits.parse().ok());
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}
