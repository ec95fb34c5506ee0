//! Where variables come from.

use std::collections::HashMap;
use std::process::Command;

/// What a configuration's variables can refer to, besides its own keys.
#[derive(Clone, Default)]
pub struct Environment {
    /// For `${env:NAME}` and `${NAME}`.
    pub variables: HashMap<String, String>,
    /// For `${sys:name}`: Java's system properties, as set by `-Dname=value`.
    pub system_properties: HashMap<String, String>,
    /// Whether `external` filters run. If not, the configuration is only being checked, and the
    /// values that need them go unchecked.
    pub may_run_commands: bool,
    /// Whether the keys of encrypted channels go unread. The plan then only serves to look at
    /// backlogs and cursors.
    pub skips_keys: bool,
    /// The text of a `flume-env.sh` that was not run. Values that need a variable which it mentions
    /// go unchecked.
    pub skipped_script: String,
    /// Flume's configuration directory, which may have Hadoop's files.
    pub conf_dir: Option<std::path::PathBuf>,
}

impl Environment {
    /// This process's variables, and the system properties that mean something without Java.
    pub fn of_process() -> Self {
        let variables: HashMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let text = |path: std::path::PathBuf| path.into_os_string().into_string().ok();
        let user = (variables.get("USER").cloned()).or_else(|| whoami::username().ok());
        let system_properties = [
            ("user.home", std::env::home_dir().and_then(text)),
            ("user.dir", std::env::current_dir().ok().and_then(text)),
            ("user.name", user),
            ("java.io.tmpdir", Some("/tmp".into())),
            ("file.separator", Some("/".into())),
        ];
        let system_properties = system_properties
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect();
        Self {
            variables,
            system_properties,
            ..Self::default()
        }
    }
}

/// The present time in a Java date pattern, if it has only numeric fields.
pub(super) fn format_now(pattern: &str) -> Option<String> {
    let now = jiff::ZonedDateTime::now();
    let mut text = String::new();
    for (index, part) in pattern.split('\'').enumerate() {
        if index % 2 == 1 {
            text.push_str(if part.is_empty() { "'" } else { part });
            continue;
        }
        for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b) {
            let number = match (run[0], run.len()) {
                ('y', 2) => now.year() % 100,
                ('y', _) => now.year(),
                ('M', 1 | 2) => now.month().into(),
                ('d', _) => now.day().into(),
                ('D', _) => now.day_of_year(),
                ('H', _) => now.hour().into(),
                ('m', _) => now.minute().into(),
                ('s', _) => now.second().into(),
                ('S', _) => now.millisecond(),
                (letter, _) if letter.is_ascii_alphabetic() => return None,
                _ => {
                    text.extend(run);
                    continue;
                }
            };
            text.push_str(&format!("{number:0width$}", width = run.len().min(16)));
        }
    }
    Some(text)
}

/// A command that cannot speak to the agent's service manager in its name.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for name in ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"] {
        command.env_remove(name);
    }
    command
}
