//! What Flume's `flume-ng` script does before its agent sees the command line.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context;

/// Rewrites Java's and Flume's spellings of options into ones that clap takes.
pub fn translate(mut args: Vec<OsString>) -> Vec<OsString> {
    match args.get(1).and_then(|command| command.to_str()) {
        Some("agent" | "node" | "check" | "avro-client") => {
            args.into_iter().filter_map(translate_option).collect()
        }
        Some("version") => {
            args[1] = "--version".into();
            args
        }
        _ => args,
    }
}

fn translate_option(arg: OsString) -> Option<OsString> {
    let text = arg.to_string_lossy();
    if ["-X", "-agentlib", "-agentpath", "-javaagent"]
        .iter()
        .any(|option| text.starts_with(option))
    {
        return None;
    }
    // Flume's parser also takes a long option with one dash.
    match text.split('=').next() {
        Some(
            "-name" | "-conf" | "-conf-file" | "-no-reload-conf" | "-user" | "-pwd" | "-prov"
            | "-host" | "-port" | "-filename" | "-dirname" | "-headerFile" | "-rpcProps",
        ) => Some(format!("-{text}").into()),
        _ => Some(arg),
    }
}

/// Replaces this process with a shell that reads `script` and then runs the same command line, so
/// that whatever the script exports or limits applies as it did to Flume. Returns only on failure.
pub fn restart_after(script: &Path) -> anyhow::Result<()> {
    // The arguments are saved first, since the script may change `$@`.
    const SHELL_TEXT: &str = r#"penstock_command=("$@"); JAVA_OPTS=; source "$0" >&2
        exec "${penstock_command[@]}" "--sourced-java-opts=${JAVA_OPTS-} ${FLUME_JAVA_OPTS-}""#;
    let mut shell = Command::new("bash");
    shell
        .args(["-c", SHELL_TEXT])
        .arg(script)
        .arg(std::env::current_exe()?);
    Err(shell.args(std::env::args_os().skip(1)).exec())
        .with_context(|| format!("cannot run bash to read {script:?}"))
}

/// Makes Java's `user.timezone` this process's zone, by starting it again with `TZ` set.
pub fn use_time_zone(zone: &str) -> anyhow::Result<()> {
    let zone = time_zone(zone)?;
    if std::env::var("TZ").is_ok_and(|current| current == zone) {
        return Ok(());
    }
    let mut again = Command::new(std::env::current_exe()?);
    Err(again
        .args(std::env::args_os().skip(1))
        .env("TZ", zone)
        .exec())
    .context("cannot restart in the time zone")
}

/// The value of `TZ` that means what Java's `user.timezone` does.
pub fn time_zone(java: &str) -> anyhow::Result<String> {
    let zone = penstock::internal::codec::time_zone::parse(java)
        .context("-Duser.timezone names no time zone; write one such as Europe/Prague or GMT+8")?;
    Ok(match (zone.iana_name(), zone.to_fixed_offset()) {
        (Some(name), _) => name.into(),
        // `TZ` counts westward.
        (None, Ok(offset)) => {
            let west = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime((-offset).to_time_zone());
            west.strftime("GMT%:z").to_string()
        }
        (None, Err(_)) => java.into(),
    })
}

/// Gives a command that runs interceptors the variables and the time zone that the agent has.
pub fn prepare(options: &crate::configuration::Options) -> anyhow::Result<()> {
    if let Some(script) = options.script() {
        restart_after(&script)?;
    }
    match options.environment().system_properties.get("user.timezone") {
        Some(zone) => use_time_zone(zone),
        None => Ok(()),
    }
}
