//! The options of the commands that read a configuration.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use penstock::internal::agent::monitor::Wanted;
use penstock::internal::agent::{Plan, State};
use penstock::internal::config::{Diagnostics, Document, Environment};

#[derive(clap::Args)]
pub struct Options {
    /// A properties file; later ones override earlier ones
    #[arg(short = 'f', long, value_name = "FILE", required_unless_present_any = ["conf_uri", "unsupported"])]
    conf_file: Vec<PathBuf>,

    /// The agent, if the configuration has several
    #[arg(short, long)]
    pub name: Option<String>,

    /// Flume's configuration directory; only its flume-env.sh and Hadoop's XML files are used
    #[arg(short, long, value_name = "DIR", overrides_with = "conf")]
    conf: Option<PathBuf>,

    /// Set a system property, for ${sys:NAME}
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    define: Vec<String>,

    /// Where the manifest, dead letters and channels without dataDirs go [default: ~/.penstock/NAME]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// Reload only at SIGHUP, and not when a configuration file changes
    #[arg(long)]
    pub no_reload_conf: bool,

    /// Set when flume-env.sh has been read.
    #[arg(long, hide = true)]
    sourced_java_opts: Option<String>,

    #[arg(short = 'u', long, hide = true)]
    conf_uri: Vec<String>,

    /// Flume's options that concern Java, or a configuration from HTTP.
    #[arg(
        short = 'C', short_aliases = ['i', 'b'], long = "classpath",
        aliases = ["plugins-path", "poll-interval", "backup-directory"], hide = true
    )]
    _no_effect: Vec<String>,

    /// Flume's other ways to fetch a configuration.
    #[arg(
        short = 'z', short_aliases = ['p', 'a'], long = "zkConnString",
        aliases = ["zkBasePath", "conf-provider", "prov", "auth-provider", "conf-user", "user", "conf-password", "pwd"],
        hide = true, allow_hyphen_values = true
    )]
    unsupported: Vec<String>,
}

impl Options {
    /// The `flume-env.sh` that is still to be read.
    pub fn script(&self) -> Option<PathBuf> {
        let script = self.conf.as_ref()?.join("flume-env.sh");
        (self.sourced_java_opts.is_none() && script.is_file()).then_some(script)
    }

    /// The process's variables, and the system properties from the script and the command line.
    pub fn environment(&self) -> Environment {
        let java_opts = self
            .sourced_java_opts
            .iter()
            .flat_map(|options| options.split_whitespace());
        let defines = java_opts
            .filter_map(|option| option.strip_prefix("-D"))
            .chain(self.define.iter().map(String::as_str));
        let mut environment = Environment::of_process();
        environment.conf_dir.clone_from(&self.conf);
        for define in defines {
            let (name, value) = define.split_once('=').unwrap_or((define, ""));
            environment
                .system_properties
                .insert(name.into(), value.into());
        }
        environment
    }

    /// Reads the files. `None` if one of them cannot be read at all.
    pub fn read(&self, diagnostics: &mut Diagnostics) -> anyhow::Result<Option<Document>> {
        let document = Document::read(&self.files()?, diagnostics);
        Ok((diagnostics.errors() == 0).then_some(document))
    }

    pub fn plan(
        &self,
        document: &Document,
        agent: &str,
        environment: &Environment,
        diagnostics: &mut Diagnostics,
    ) -> anyhow::Result<Plan> {
        let state = State::new(agent, self.state_dir.as_deref(), &self.files()?);
        Ok(Plan::new(document, agent, environment, state, diagnostics))
    }

    /// The running agents that these options stand for.
    pub fn wanted(&self) -> anyhow::Result<Wanted> {
        Ok(Wanted {
            name: self.name.clone(),
            files: self.files()?,
            state_dir: self.state_dir.clone(),
        })
    }

    /// The plan of the agent that is named, or of each. Fails if there is none.
    pub fn plans_at_rest(
        &self,
        mut environment: Environment,
    ) -> anyhow::Result<(Vec<Plan>, Diagnostics)> {
        let (mut plans, mut diagnostics) = (Vec::new(), Diagnostics::default());
        // A channel's directories or its key may come from a config filter.
        environment.may_run_commands = true;
        if let Some(document) = self.read(&mut diagnostics)? {
            for agent in document.agents(self.name.as_deref(), &mut diagnostics) {
                plans.push(self.plan(&document, agent, &environment, &mut diagnostics)?);
            }
        }
        if plans.is_empty() {
            crate::logging::diagnose(&diagnostics);
            anyhow::bail!("the configuration has {}", diagnostics.tally());
        }
        Ok((plans, diagnostics))
    }

    pub fn files(&self) -> anyhow::Result<Vec<PathBuf>> {
        const ONLY_FILES: &str =
            "only local files are supported as configuration: save it to one and name that with -f";
        ensure!(self.unsupported.is_empty(), ONLY_FILES);
        if self.conf_uri.is_empty() {
            return Ok(self.conf_file.clone());
        }
        let path = |uri: &String| {
            uri.strip_prefix("file://")
                .or(uri.strip_prefix("file:"))
                .map(PathBuf::from)
        };
        self.conf_uri
            .iter()
            .map(|uri| path(uri).context(ONLY_FILES))
            .collect()
    }
}
