//! Named switches that take one safety rule out, to show that a simulation notices.

/// Whether the rule of this name is switched off. It is `false`, at no cost, in every build but
/// one with the feature `fail-points`, where `PENSTOCK_FAIL_POINT` names the rule.
///
/// The name begins with the tests that must then fail, as `tests/mutations/run.py` lists them.
macro_rules! fail_point {
    ($name:literal) => {
        cfg!(feature = "fail-points") && $crate::fail_point::is_chosen($name)
    };
}

pub(crate) fn is_chosen(name: &str) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    let chosen = CHOSEN.get_or_init(|| std::env::var("PENSTOCK_FAIL_POINT").ok());
    chosen.as_deref() == Some(name)
}
