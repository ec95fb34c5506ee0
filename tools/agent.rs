//! `penstock agent`: runs a configuration until a signal, or until the work is done.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use penstock::channel::Signal;
use penstock::internal::agent::{Agent, Plan, STOP_LIMIT, Stopper, Until};
use penstock::internal::config::Diagnostics;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{info, warn};

use crate::configuration::Options;
use crate::logging::diagnose;
use crate::reloading::{Files, Reloading};
use crate::{check, flume_ng, print, systemd};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    monitoring: crate::monitoring::MonitoringOptions,

    /// Exit once the sources have nothing more and the channels are empty, and print what went where
    #[arg(long)]
    until_idle: bool,

    /// Start no source, exit once all that the channels hold is delivered, and print what went where
    #[arg(long, conflicts_with = "until_idle")]
    drain: bool,

    /// Run the components that have no errors, rather than refusing to start
    #[arg(long)]
    skip_invalid: bool,

    #[arg(short, long, hide = true)]
    dryrun: bool,

    /// Flume ignores them, so start scripts have them: `-Dflume.root.logger=INFO, console`.
    #[arg(hide = true)]
    stray_words: Vec<std::ffi::OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.dryrun {
        return check::run(check::Args {
            options: args.options,
            format: check::Format::Text,
        });
    }
    if let Some(script) = args.options.script() {
        flume_ng::restart_after(&script)?;
    }
    crate::logging::never_block();
    let running = Arc::default();
    let until = match (args.drain, args.until_idle) {
        (true, _) => Until::Drained,
        (_, true) => Until::Idle,
        _ => Until::Stopped,
    };
    // Scripts take a drain's success to mean that nothing is left.
    let hangups = handle_signals(Arc::clone(&running), i32::from(args.drain))?;
    raise_descriptor_limit();

    let (plan, reloading) = systemd::with_more_time(|| plan(&args))?;
    let _monitor = args.monitoring.start(&plan, &args.options.environment())?;
    let prints_report = until != Until::Stopped && !plan.uses_stdout();
    let mut agent = systemd::with_more_time(|| Agent::open(plan))?;
    *running.lock() = Some(agent.stopper());
    systemd::follow(&mut agent);
    reloading.start(agent.reloader(), agent.stopper(), hangups)?;
    let report = agent.run(until);
    if prints_report {
        print(&report)?;
    } else {
        report.to_string().lines().for_each(|line| info!("{line}"));
    }
    report.failure.map_or(Ok(ExitCode::SUCCESS), Err)
}

fn plan(args: &Args) -> anyhow::Result<(Plan, Reloading)> {
    let options = &args.options;
    let mut environment = options.environment();
    environment.may_run_commands = true;
    if let Some(zone) = environment.system_properties.get("user.timezone") {
        flume_ng::use_time_zone(zone)?;
    }

    if !args.stray_words.is_empty() {
        // They are not shown, since one may be the rest of a password.
        warn!(
            "words of the command line that belong to no option are ignored, as in Flume ({} here); \
             look for a stray blank or a missing `-`",
            args.stray_words.len()
        );
    }

    let mut diagnostics = Diagnostics::default();
    let mut plan = None;
    let read = Files::read(options.files()?, &mut diagnostics);
    if let Some((_, document)) = &read {
        plan = match document.agents(options.name.as_deref(), &mut diagnostics)[..] {
            [] => None,
            [agent] => Some(options.plan(document, agent, &environment, &mut diagnostics)?),
            ref agents => bail!(
                "the configuration has several agents; give -n one of: {}",
                agents.join(", ")
            ),
        };
    }
    diagnostics.sort();
    diagnose(&diagnostics);
    let refusal = || format!("not started: the configuration has {}", diagnostics.tally());
    let (mut plan, (files, _)) = plan
        .filter(Plan::has_work)
        .zip(read)
        .with_context(refusal)?;
    ensure!(
        diagnostics.errors() == 0 || args.skip_invalid,
        "{}; --skip-invalid runs the rest",
        refusal()
    );
    plan.skips_invalid = args.skip_invalid;
    let reloading = Reloading {
        files,
        agent: plan.agent().into(),
        environment,
        is_watching: !options.no_reload_conf,
        skips_invalid: args.skip_invalid,
    };
    Ok((plan, reloading))
}

/// Stops the agent at SIGTERM or SIGINT, or else exits with `status`. The result is raised at each
/// SIGHUP.
fn handle_signals(
    running: Arc<Mutex<Option<Stopper>>>,
    status: i32,
) -> anyhow::Result<Arc<Signal>> {
    const LAST_WORDS: Duration = Duration::from_millis(200);
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let hangups = Signal::new();
    let on_hangup = hangups.waker();
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            let until_stop = signals.forever().take_while(|&signal| signal == SIGHUP);
            until_stop.for_each(|_| on_hangup.wake_by_ref());
            match &*running.lock() {
                Some(stopper) => stopper.stop(),
                // Nothing has been read yet, and recovery can be cut short at any point.
                None => std::process::exit(status),
            }
            std::thread::sleep(STOP_LIMIT - LAST_WORDS);
            warn!("exiting without waiting any longer; file channels recover at the next start");
            std::thread::sleep(LAST_WORDS);
            std::process::exit(status);
        })?;
    Ok(hangups)
}

fn raise_descriptor_limit() {
    // Commands inherit the limit, and some close every descriptor up to it.
    const ENOUGH: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        )
    {
        warn!("cannot raise the limit on open files: {error}");
    }
}
