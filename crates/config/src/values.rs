//! Sizes, times and numbers, as people write them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use virtgpud_control::limits::MAX_DURATION;

/// A number of bytes, such as `512M` or `2GiB`. Every unit is a power of 1024, as in QEMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        /// A smaller size is a forgotten unit.
        const PLAUSIBLE: RangeInclusive<u64> = 1 << 20..=1 << 60;
        // The leading zero lets a size start with its decimal point.
        match parse_size::Config::new().with_binary().parse_size(format!("0{}", text.trim())) {
            Ok(bytes) if PLAUSIBLE.contains(&bytes) => Ok(Self(bytes)),
            _ => Err("expected a size of at least 1M, such as 512M or 2G".into()),
        }
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const MIB: u64 = 1 << 20;
        match self.0 % MIB {
            0 => write!(out, "{}M", self.0 / MIB),
            _ => self.0.fmt(out),
        }
    }
}

/// Parses a time such as `500ms` or `2m 30s`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime, a capital M would be months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    match time {
        Some(time) if time <= MAX_DURATION => Ok(time),
        _ => Err("expected a time, such as 500ms, 10s or 2m".into()),
    }
}

/// Parses one of an option's choices, in any letter case.
pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let shown = choices.filter(|choice| !choice.is_hide_set());
        let names: Vec<_> = shown.map(|choice| choice.get_name().to_owned()).collect();
        format!("expected one of {}", names.join(", "))
    })
}

/// The pause between typed characters. It needs a unit, since a bare number is seconds in our other
/// options, but milliseconds to xdotool and its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypingDelay(pub Duration);

impl FromStr for TypingDelay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let delay = duration(text)?;
        if text.parse::<f64>().is_ok() && !delay.is_zero() {
            return Err(format!(
                "name the unit: {text}ms for milliseconds, or {text}s for seconds"
            ));
        }
        Ok(Self(delay))
    }
}

impl fmt::Display for TypingDelay {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

/// How long a renderer may make no progress. It is at least a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RendererTimeout(pub Duration);

impl FromStr for RendererTimeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = duration(text)?;
        if time < Duration::from_secs(1) {
            return Err("expected 1s or more; for no limit, write 365d".into());
        }
        Ok(Self(time))
    }
}

impl fmt::Display for RendererTimeout {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

/// A whole number from 1 to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpTo<const MAX: u32>(pub u32);

impl<const MAX: u32> FromStr for UpTo<MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(number) if (1..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(format!("expected a whole number from 1 to {MAX}")),
        }
    }
}

impl<const MAX: u32> fmt::Display for UpTo<MAX> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["2g", "2G", "2 GiB", "2GB", "2048m", "2147483648", "2.0g", " 2g "] {
            assert_eq!(text.parse(), Ok(ByteSize(2 << 30)), "{text}");
        }
        assert_eq!(".5g".parse(), Ok(ByteSize(512 << 20)));
        for text in ["", "g", "-2g", "2x", "512", "1e99", "nan", "99999999t", "1,5g"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_read_in_any_letter_case() {
        for (text, millis) in
            [("20MS", 20), ("1 Min 2S", 62_000), ("1H30M", 5_400_000), ("1.5", 1500)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for minutes in [1, 11, 12, 90] {
            assert_eq!(duration(&format!("{minutes}M")), Ok(Duration::from_secs(60 * minutes)));
        }
    }
}
