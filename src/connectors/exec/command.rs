//! The keys that name a program and its arguments.

use crate::config::{Settings, key, keys};

keys! {
    pub(super) COMMAND_KEYS;
    /// The command. Without `shell` it is split at blanks, with no quoting, pipes or wildcards.
    COMMAND: String = key("command");
    /// What runs the command, such as `/bin/sh -c`.
    SHELL: Option<String> = key("shell");
}

/// The program, and its arguments.
pub(super) fn configure(settings: &Settings) -> Option<(String, Vec<String>)> {
    let split = |text: &str| {
        text.split_whitespace()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let command = settings.get(COMMAND);
    let words = match settings.get(SHELL) {
        Some(shell) => [split(&shell), vec![command]].concat(),
        None => {
            let is_for_shell = |word: &String| {
                word.starts_with(['"', '\'', '|', '>', '<']) || word == "&&" || word.ends_with(';')
            };
            let words = split(&command);
            if words.iter().any(is_for_shell) {
                let problem = "no shell runs this, so quotes, pipes and redirections are plain arguments, as in Flume";
                settings.warn(COMMAND, problem, "set `shell = /bin/sh -c`");
            }
            words
        }
    };
    let mut words = words.into_iter();
    Some((words.next()?, words.collect()))
}
