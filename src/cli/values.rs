//! The values of flags, as people write them.

use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use virtgpud_control::limits::MAX_DURATION;
use virtgpud_ipc::console::LayoutName;

/// A number of bytes, such as `512M` or `2GiB`. Every unit is a power of 1024, as in QEMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) =
            text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
        let shift = match unit {
            "" | "b" => Some(0),
            "k" | "kb" | "kib" => Some(10),
            "m" | "mb" | "mib" => Some(20),
            "g" | "gb" | "gib" => Some(30),
            "t" | "tb" | "tib" => Some(40),
            _ => None,
        };
        let bytes = shift
            .zip(number.trim().parse::<f64>().ok())
            .map(|(shift, number)| number * (1u64 << shift) as f64);
        match bytes {
            Some(bytes) if (f64::from(1 << 20)..=2f64.powi(60)).contains(&bytes) => {
                Ok(Self(bytes as u64))
            }
            _ => Err("expected a size of at least 1M, such as 512M or 2G".into()),
        }
    }
}

/// A time such as `500ms` or `2m 30s`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime, a capital M would be months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    time.filter(|&time| time <= MAX_DURATION)
        .ok_or_else(|| "expected a time, such as 500ms, 10s or 2m".into())
}

/// The time between typed characters. It needs a unit: a bare number is seconds in our other
/// options, but milliseconds to xdotool and its like.
pub fn typing_delay(text: &str) -> Result<Duration, String> {
    let (delay, number) = (duration(text)?, text.trim());
    if number.parse::<f64>().is_ok() && !delay.is_zero() {
        return Err(format!(
            "name the unit: {number}ms for milliseconds, or {number}s for seconds"
        ));
    }
    Ok(delay)
}

#[derive(clap::Args)]
pub struct Variables {
    /// Set a variable in the guest; NAME alone passes ours on
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Option<OsString>)>,
}

impl Variables {
    /// Each as `NAME=VALUE`.
    pub fn assignments(&self) -> impl Iterator<Item = OsString> {
        self.env.iter().filter_map(|(name, value)| {
            let mut assignment = OsString::from(format!("{name}="));
            assignment.push(value.as_ref()?);
            Some(assignment)
        })
    }
}

fn variable(text: &str) -> Result<(String, Option<OsString>), String> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
    if name.is_empty()
        || name.starts_with(|c: char| c.is_ascii_digit())
        || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    {
        return Err("a name has letters, digits and underscores, and starts with no digit".into());
    }
    Ok((name.to_owned(), value.or_else(|| std::env::var_os(name))))
}

/// The name of a layout that this host has.
pub fn layout(text: &str) -> Result<LayoutName, String> {
    let name = text.parse()?;
    virtgpud_console::check_layout(&name).map_err(|cause| cause.to_string())?;
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["2g", "2G", "2 GiB", "2GB", "2048m", "2147483648", "2.0g"] {
            assert_eq!(text.parse(), Ok(ByteSize(2 << 30)), "{text}");
        }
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
