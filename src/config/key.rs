//! The declaration of a key.

use std::marker::PhantomData;
use std::time::Duration;

use super::Value;

/// Declares typed constants for a component's keys, and a list of them all.
///
/// The doc comment is the key's help. The type says how the value is read (see [`Value`]); a key
/// with neither a default nor an `Option` type is required. The [module](crate::config) has an example.
#[doc(hidden)]
#[macro_export]
macro_rules! __config_keys {
    (
        $list_visibility:vis $list:ident;
        $($(#[doc = $help:literal])+ $visibility:vis $name:ident: $type:ty = $declaration:expr;)*
    ) => {
        $(
            $(#[doc = $help])+
            $visibility const $name: $crate::internal::config::Key<$type> =
                $crate::internal::config::Key::new($declaration, concat!($($help),+));
        )*
        /// The keys declared here.
        $list_visibility const $list: &[$crate::internal::config::Declaration] = &[$($name.declaration),*];
    };
}

/// Starts the declaration of a key. A name with a part in angle brackets, such as
/// `mapping.<VALUE>` or `serializers.<S>.name`, declares a [`Family`].
pub const fn key(name: &'static str) -> Declaration {
    Declaration {
        name,
        old_names: &[],
        help: "",
        type_name: "",
        choices: &[],
        default: None,
        optional: false,
        no_effect: false,
        ends_at_comment: false,
        secret: false,
        lenient: false,
        batch_size: false,
        minimum: 0,
        maximum: i64::MAX,
        unit: None,
    }
}

/// Everything known about a key.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    pub(crate) name: &'static str,
    pub(crate) old_names: &'static [&'static str],
    pub(crate) help: &'static str,
    pub(crate) type_name: &'static str,
    pub(crate) choices: &'static [&'static str],
    pub(crate) default: Option<&'static str>,
    pub(crate) optional: bool,
    pub(crate) no_effect: bool,
    pub(crate) ends_at_comment: bool,
    pub(crate) secret: bool,
    pub(crate) lenient: bool,
    pub(crate) batch_size: bool,
    pub(crate) minimum: i64,
    pub(crate) maximum: i64,
    pub(crate) unit: Option<Duration>,
}

impl Declaration {
    /// The value when the key is absent or empty, as it would be written. In a path, a leading `~/`
    /// is the user's home.
    pub const fn default(mut self, text: &'static str) -> Self {
        self.default = Some(text);
        self
    }

    /// Earlier names, which still work. The current name wins.
    pub const fn old(mut self, names: &'static [&'static str]) -> Self {
        self.old_names = names;
        self
    }

    /// The value never appears in a message or a log.
    pub const fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    /// A bad value is only a warning, and the default applies: for keys where Flume falls back.
    pub const fn lenient(mut self) -> Self {
        self.lenient = true;
        self
    }

    /// The smallest number allowed; 0 unless stated.
    pub const fn at_least(mut self, minimum: i64) -> Self {
        self.minimum = minimum;
        self
    }

    /// The largest number allowed.
    pub const fn at_most(mut self, maximum: i64) -> Self {
        self.maximum = maximum;
        self
    }

    /// A batch size: at least 1, and lowered to the smallest `transactionCapacity` among the
    /// component's channels.
    pub const fn batch_size(mut self) -> Self {
        self.batch_size = true;
        self.at_least(1)
    }

    /// A [`Duration`] written in milliseconds.
    pub const fn millis(mut self) -> Self {
        self.unit = Some(Duration::from_millis(1));
        self
    }

    /// A [`Duration`] written in seconds.
    pub const fn seconds(mut self) -> Self {
        self.unit = Some(Duration::from_secs(1));
        self
    }

    /// The current name, then the old ones.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.old_names.iter().copied())
    }

    /// For a family, the fixed text before and after its variable part.
    pub(crate) fn family(&self) -> Option<(&'static str, &'static str)> {
        Some((self.name.split_once('<')?.0, self.name.rsplit_once('>')?.1))
    }

    /// The variable part of `name`, if it belongs to this family.
    pub(crate) fn member<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (before, after) = self.family()?;
        name.strip_prefix(before)?
            .strip_suffix(after)
            .filter(|member| !member.is_empty())
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.names().any(|known| known == name) || self.member(name).is_some()
    }

    pub(crate) fn is_required(&self) -> bool {
        self.default.is_none() && !self.optional
    }
}

/// A declared key whose value is a `T`. Made by [`keys!`](super::keys).
#[derive(Debug)]
pub struct Key<T> {
    #[doc(hidden)]
    pub declaration: Declaration,
    value: PhantomData<fn() -> T>,
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Key<T> {}

impl<T: Value> Key<T> {
    #[doc(hidden)]
    pub const fn new(mut declaration: Declaration, help: &'static str) -> Self {
        assert!(
            T::NEEDS_UNIT == declaration.unit.is_some(),
            "a Duration, and nothing else, takes millis() or seconds()"
        );
        declaration.help = help.trim_ascii();
        declaration.type_name = T::TYPE_NAME;
        declaration.choices = T::CHOICES;
        declaration.optional = T::OPTIONAL;
        declaration.no_effect = T::NO_EFFECT;
        declaration.ends_at_comment = T::ENDS_AT_COMMENT;
        Self {
            declaration,
            value: PhantomData,
        }
    }
}

/// The type of a key with a variable part, each member holding a `T`. Read it with
/// [`Settings::members`](super::Settings::members) or [`Settings::member`](super::Settings::member).
#[derive(Debug)]
pub struct Family<T>(PhantomData<T>);

impl<T: Value> Value for Family<T> {
    const TYPE_NAME: &'static str = T::TYPE_NAME;
    const CHOICES: &'static [&'static str] = T::CHOICES;
    const ENDS_AT_COMMENT: bool = T::ENDS_AT_COMMENT;
    const OPTIONAL: bool = true;
    const NO_EFFECT: bool = T::NO_EFFECT;
    const NEEDS_UNIT: bool = T::NEEDS_UNIT;

    fn parse(_: &str, _: &Declaration) -> Result<Self, String> {
        Ok(Self::placeholder())
    }

    fn placeholder() -> Self {
        Self(PhantomData)
    }
}

impl<T> Key<Family<T>> {
    /// The name of one member, to report a problem with it: `MAPPING.at("CZ")` is `mapping.CZ`.
    pub fn at(self, member: &str) -> String {
        let (before, after) = self
            .declaration
            .family()
            .unwrap_or((self.declaration.name, ""));
        format!("{before}{member}{after}")
    }
}

/// Names a key of a component: a [`Key`], or a name without the component's prefix.
pub trait KeyName {
    /// The name.
    fn key_name(&self) -> &str;
}

impl<T> KeyName for Key<T> {
    fn key_name(&self) -> &str {
        self.declaration.name
    }
}

impl KeyName for &str {
    fn key_name(&self) -> &str {
        self
    }
}

impl KeyName for String {
    fn key_name(&self) -> &str {
        self
    }
}
