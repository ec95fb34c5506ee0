//! Hadoop's `core-site.xml` and `hdfs-site.xml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::keys::PATH;
use crate::config::Settings;
use crate::disk;

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
const FILE_BYTES: usize = 16 << 20;
const MOST_INCLUDES: usize = 64;
/// In one value, as in Hadoop.
const MOST_VARIABLES: usize = 20;
const VALUE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct SiteFiles {
    pub values: BTreeMap<String, String>,
    /// The names that a later file cannot change.
    finals: BTreeSet<String>,
    includes: usize,
}

impl SiteFiles {
    /// The file in the first of Hadoop's directories that has it, as on a class path.
    pub fn find(settings: &Settings, name: &str) -> Option<PathBuf> {
        let home = settings.global("hadoop.home.dir", "HADOOP_HOME");
        let dirs = [
            settings.environment().and_then(|it| it.conf_dir.clone()),
            settings
                .global("hadoop.conf.dir", "HADOOP_CONF_DIR")
                .map(PathBuf::from),
            home.map(|home| Path::new(&home).join("etc/hadoop")),
        ];
        let mut paths = dirs.into_iter().flatten().map(|dir| dir.join(name));
        paths.find(|path| path.exists())
    }

    pub fn read(settings: &Settings) -> Option<Self> {
        let mut site = Self::default();
        for name in FILES {
            if let Some(path) = Self::find(settings, name)
                && let Err(error) = site.add_file(&path)
            {
                settings.error(PATH, format!("{error:#}"), "correct that file");
                return None;
            }
        }
        let expand =
            |(name, value): (&String, &String)| (name.clone(), site.expand(value, settings));
        site.values = site.values.iter().map(expand).collect();
        for (name, value) in &site.values {
            settings.depends_on(name, value);
        }
        Some(site)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let mut add = || {
            let bytes = disk::os().read(path, FILE_BYTES)?;
            // Outside comments there is only ASCII, whatever encoding the file declares.
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            let options = ParsingOptions {
                allow_dtd: true,
                ..ParsingOptions::default()
            };
            let document = Document::parse_with_options(text.trim_start(), options)?;
            self.add_nodes(document.root(), path)
        };
        add().with_context(|| format!("cannot read {path:?}"))
    }

    fn add_nodes(&mut self, root: Node<'_, '_>, path: &Path) -> anyhow::Result<()> {
        for node in root.descendants() {
            let part = |name: &str| {
                let child = node.children().find(|child| child.has_tag_name(name));
                let texts = child.map(|it| {
                    it.children()
                        .filter(Node::is_text)
                        .filter_map(|it| it.text())
                });
                let text = texts.map(Iterator::collect::<String>);
                Some(text.as_deref().or(node.attribute(name))?.trim().to_owned())
            };
            match node.tag_name().name() {
                "property" => {
                    let Some((name, value)) = part("name").zip(part("value")) else {
                        continue;
                    };
                    if !self.finals.contains(&name) {
                        self.values.insert(name.clone(), value);
                    }
                    self.finals
                        .extend((part("final").as_deref() == Some("true")).then_some(name));
                }
                "include" => {
                    self.includes += 1;
                    ensure!(self.includes <= MOST_INCLUDES, "it includes too many files");
                    let Some(name) = node.attribute("href") else {
                        bail!("an include has no `href`");
                    };
                    let included = disk::parent_of(path).join(name.trim_start_matches("file:"));
                    let has_fallback = node.children().any(|it| it.tag_name().name() == "fallback");
                    if included.exists() || !has_fallback {
                        self.add_file(&included)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Replaces `${name}` and `${env.NAME:-default}`, up to the first that has no value.
    fn expand(&self, value: &str, settings: &Settings) -> String {
        let environment = settings.environment();
        let look_up = |name: &str| {
            let Some(variable) = name.strip_prefix("env.") else {
                let property = environment.and_then(|it| it.system_properties.get(name));
                return property.or(self.values.get(name)).cloned();
            };
            let (variable, default) = match variable.split_once(":-") {
                Some((variable, default)) => (variable, Some(default.to_owned())),
                None => (variable, None),
            };
            environment
                .and_then(|it| it.variables.get(variable))
                .cloned()
                .or(default)
        };
        let replace_first = |text: &str| {
            let (before, rest) = text.split_once("${")?;
            let (name, after) = rest.split_once('}')?;
            Some(format!("{before}{}{after}", look_up(name)?)).filter(|it| it.len() <= VALUE_BYTES)
        };
        let steps = std::iter::successors(Some(value.to_owned()), |text| replace_first(text));
        steps.take(MOST_VARIABLES).last().unwrap_or_default()
    }
}
