//! The keys for readers and for history.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use super::encryption::Codec;
use crate::channel::{DEFAULT_READER, FileChannelConfig, check_reader_name};
use crate::config::{Declaration, Settings, Value, key, keys};

keys! {
    pub(super) KEYS;
    /// How long delivered events stay as history, counted from their put, such as `90m`, `24h` or `7d`. With 0,
    /// only `retentionBytes` decides.
    RETENTION: Retention = key("retention").default("0");
    /// The most bytes of history on disk. With 0, only `retention` decides. If both are 0 there is no history.
    RETENTION_BYTES: u64 = key("retentionBytes").default("0");
    /// Compresses history in the background, which costs puts and takes nothing.
    HISTORY_COMPRESSION: Codec = key("historyCompression").default("none");
}

pub(super) fn configure(settings: &Settings, config: &mut FileChannelConfig) {
    // Without a value, a channel would keep the limit that it last had.
    config.retention = Some(settings.get(RETENTION).0);
    config.retention_bytes = Some(settings.get(RETENTION_BYTES));
    config.history_compression = settings.get(HISTORY_COMPRESSION).into();
}

/// A time with its unit.
struct Retention(Duration);

impl Value for Retention {
    const TYPE_NAME: &'static str = "duration";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        if text == "0" {
            return Ok(Self::placeholder());
        }
        let fixed = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
        let time = text.parse().and_then(fixed).ok();
        let time = time.and_then(|it| Duration::try_from(it).ok());
        time.map(|it| Self(it.min(CENTURY)))
            .ok_or_else(|| "a time in s, m, h, d or w, such as 24h".into())
    }

    fn placeholder() -> Self {
        Self(Duration::ZERO)
    }
}

/// What a channel accepts as the name of a reader.
pub(crate) struct ReaderName(pub String);

impl Value for ReaderName {
    const TYPE_NAME: &'static str = "name";

    fn parse(text: &str, _: &Declaration) -> Result<Self, String> {
        check_reader_name(text).map_err(|error| format!("another name, since {error}"))?;
        Ok(Self(text.into()))
    }

    fn placeholder() -> Self {
        Self(DEFAULT_READER.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_needs_a_unit_of_fixed_length() {
        let seconds = |text| Some(Retention::parse(text, &key("")).ok()?.0.as_secs());
        let good = ["0", "45s", "90m", "24h", "1h 30m", "7d", "2w"].map(seconds);
        assert_eq!(
            good,
            [0, 45, 5400, 86_400, 5400, 604_800, 1_209_600].map(Some)
        );
        assert_eq!(["24", "-1h", "1 month", "soon"].map(seconds), [None; 4]);
    }
}
