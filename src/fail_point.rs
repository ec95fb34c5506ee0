//! Named switches that take one safety rule out, to show that a simulation notices.

/// Whether the rule of this name is switched off. It is `false`, at no cost, in every build but
/// one with the feature `fail-points`, where `PENSTOCK_FAIL_POINT` names the rule.
///
/// The name begins with the tests that must then fail, as `tests/mutations/run` lists them.
/// Given two more arguments, it evaluates the first, or the second if the rule is switched off.
macro_rules! fail_point {
    ($name:literal) => {
        $crate::fail_point::is_chosen($name)
    };
    ($name:literal, $with:expr, $without:expr $(,)?) => {
        if fail_point!($name) { $without } else { $with }
    };
}

#[inline(always)]
pub(crate) fn is_chosen(name: &str) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    let read = || std::env::var("PENSTOCK_FAIL_POINT").ok();
    cfg!(feature = "fail-points") && CHOSEN.get_or_init(read).as_deref() == Some(name)
}
