//! `penstock components`: the reference, from the components' own declarations.

use std::process::ExitCode;

use penstock::internal::agent::{descriptions, reference_page};
use penstock::internal::config::{Description, closest};

use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// An alias, a Java class, or a kind such as "source"
    #[arg(value_name = "TYPE")]
    name: Option<String>,

    /// Print the whole reference as Markdown
    #[arg(long, conflicts_with = "name")]
    markdown: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let all = descriptions();
    print(match args.name {
        _ if args.markdown => reference_page(),
        Some(name) => pages(&all, &name)?,
        None => list(&all),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn pages(all: &[Description], name: &str) -> anyhow::Result<String> {
    let is_wanted =
        |page: &&Description| page.is_called(name) || page.kind.eq_ignore_ascii_case(name);
    let pages: Vec<_> = all
        .iter()
        .filter(is_wanted)
        .map(Description::text)
        .collect();
    if pages.is_empty() {
        let hint = match closest(name, all.iter().flat_map(|page| [page.alias, page.kind])) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`penstock components` lists them all".into(),
        };
        anyhow::bail!("there is no component of the type `{name}`; {hint}");
    }
    Ok(pages.join("\n"))
}

fn list(all: &[Description]) -> String {
    let width = all.iter().map(|page| page.alias.len()).max().unwrap_or(0);
    let mut list = String::new();
    for kind in all
        .chunk_by(|a, b| a.kind == b.kind)
        .filter(|kind| kind.len() > 1)
    {
        list += &format!("{}\n", kind[0].heading());
        for page in kind.iter().filter(|page| !page.alias.is_empty()) {
            list += &format!("  {:width$}  {}\n", page.alias, page.summary());
        }
    }
    list + "\n`penstock components TYPE` shows the keys of one.\n"
}
