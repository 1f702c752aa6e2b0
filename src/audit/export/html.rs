//! One page that needs no other file and runs no script.

use std::fmt::{self, Write};
use std::io::{self, Read};

use anyhow::Result;

use super::diagram;
use crate::audit::chain::{ended_ms, timestamp};
use crate::audit::{Chain, Finder, Found, SourceKind, Summary};
use crate::model::{Tree, input};

/// How much of one log is shown, and of all together.
const LOG_BYTES: u64 = 256 << 10;
const ALL_LOG_BYTES: u64 = 16 << 20;
/// A longer log is not downloaded for the sake of its end.
const FETCHED_LOG_BYTES: u64 = 64 << 20;

/// Shows as the characters that it holds, in an element or a quoted attribute.
pub(super) struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", c as u32),
            '\n' | '\t' => f.write_char(c),
            _ if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                write!(f, "{}", c.escape_default())
            }
            _ => f.write_char(c),
        })
    }
}

pub fn html(found: &Found, finder: &Finder) -> Result<String> {
    let (chain, summary) = (&found.chain, Summary::of(found, finder)?);
    let mut page = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<h1>{title}</h1>
<nav><a href="{hash}overview">Graph</a> <a href="{hash}timeline">Timeline</a> <a href="{hash}stages">Stages</a></nav>
"#,
        title = Text(&summary.place()),
        style = include_str!("page.css"),
        hash = '#',
    );
    rows(&mut page, &summary.signature())?;
    for section in summary.sections(false) {
        writeln!(page, "<h2>{}</h2>", Text(&section.title))?;
        rows(&mut page, &section.rows)?;
    }
    writeln!(page, r#"<h2 id="overview">Graph</h2>"#)?;
    diagram::write(&mut page, chain)?;
    timeline(&mut page, chain)?;
    stages(&mut page, chain, &summary, finder)?;
    Ok(page + "</html>")
}

fn rows(page: &mut String, rows: &[(String, String)]) -> fmt::Result {
    let has_labels = rows.iter().any(|(label, _)| !label.is_empty());
    writeln!(page, r#"<dl class="{}">"#, if has_labels { "labelled" } else { "plain" })?;
    rows.iter().try_for_each(|(label, text)| writeln!(page, "<dt>{}</dt><dd>{}</dd>", Text(label), Text(text)))?;
    writeln!(page, "</dl>")
}

/// Stages may have been built weeks apart, so the time in which none ran is cut out.
fn timeline(page: &mut String, chain: &Chain) -> fmt::Result {
    let scripts = chain.links.iter().enumerate().filter_map(|(position, link)| Some((position, link.script()?.1)));
    let mut scripts = Vec::from_iter(scripts);
    scripts.sort_by_key(|(_, receipt)| receipt.usage.started_ms);
    let (mut idle, mut busy_until, mut starts) = (0, 0, Vec::new());
    for (_, receipt) in &scripts {
        idle += receipt.usage.started_ms.saturating_sub(busy_until);
        busy_until = busy_until.max(ended_ms(receipt));
        starts.push(receipt.usage.started_ms - idle);
    }
    let total = (busy_until - idle).max(1) as f64;
    writeln!(page, r#"<h2 id="timeline">Timeline</h2>"#)?;
    writeln!(page, r#"<p>{:.1} s, without the pauses in which no script ran.</p><div class="timeline">"#, total / 1e3)?;
    for ((position, receipt), start) in scripts.into_iter().zip(starts) {
        let (name, wall) = (Text(&chain.links[position].stage.name), receipt.usage.wall_ms as f64);
        let (left, width) = (100.0 * start as f64 / total, 100.0 * wall / total);
        write!(
            page,
            r##"<a href="#stage-{position}">{name}</a><div title="{}">"##,
            timestamp(receipt.usage.started_ms)
        )?;
        writeln!(page, r#"<i style="left:{left:.2}%;width:{width:.2}%"></i></div><span>{:.1} s</span>"#, wall / 1e3)?;
    }
    writeln!(page, "</div>")
}

fn stages(page: &mut String, chain: &Chain, summary: &Summary, finder: &Finder) -> Result<()> {
    let logs = chain.receipts().filter(|receipt| receipt.log.is_some()).count() as u64;
    let log_bytes = LOG_BYTES.min(ALL_LOG_BYTES / logs.max(1));
    writeln!(page, r#"<h2 id="stages">Stages</h2>"#)?;
    let mut order = Vec::from_iter(summary.stages.iter().enumerate());
    order.sort_by_key(|(_, stage)| {
        (stage.script().is_none(), stage.source.as_ref().map(|one| one.kind == SourceKind::Package))
    });
    for (position, stage) in order {
        // Browsers open a `details` when a link leads to something inside it.
        let (name, kind) = (Text(stage.name), stage.kind());
        writeln!(
            page,
            r#"<details class="stage"><summary>{name} <small>{kind}</small></summary><div id="stage-{position}">"#
        )?;
        rows(page, &stage.rows())?;
        if !stage.inputs.is_empty() {
            writeln!(page, r#"<h3>Inputs</h3><dl class="labelled">"#)?;
            for (name, &input) in stage.inputs {
                let (name, from) = (Text(if name == input::ROOT { "root" } else { name }), &summary.stages[input]);
                let (stage, digest) = (Text(from.name), from.digest.short());
                writeln!(page, r##"<dt>{name}</dt><dd><a href="#stage-{input}">{stage}</a> {digest}</dd>"##)?;
            }
            writeln!(page, "</dl>")?;
        }
        if let Some((script, receipt)) = chain.links[position].script() {
            writeln!(page, r#"<h3>Script</h3><pre class="script">{}</pre><h3>Log</h3>"#, Text(&script.text))?;
            match receipt.log.as_ref().map(|log| log_end(finder, log, log_bytes)).transpose()? {
                Some(Some(text)) => writeln!(page, r#"<pre class="log">{}</pre>"#, Text(&text))?,
                Some(None) => writeln!(page, "<p>It is not in the store or a cache, or is too long to download.</p>")?,
                None => writeln!(page, "<p>The script printed nothing.</p>")?,
            }
        }
        writeln!(page, "</div></details>")?;
    }
    Ok(())
}

fn log_end(finder: &Finder, log: &Tree, limit: u64) -> Result<Option<String>> {
    let (store, &Tree::File { digest, size, .. }) = (finder.store, log) else { return Ok(None) };
    let fetch = || finder.caches.fetch(store, log, finder.cancel, &|_, _| ());
    if !(store.hold(log)? || (size <= FETCHED_LOG_BYTES && fetch()?)) {
        return Ok(None);
    }
    let (mut file, skipped, mut end) = (store.open_file(digest)?, size.saturating_sub(limit), Vec::new());
    io::copy(&mut file.by_ref().take(skipped), &mut io::sink())?;
    file.take(limit + 1).read_to_end(&mut end)?;
    let note = if skipped > 0 { format!("[the first {skipped} bytes are left out]\n") } else { String::new() };
    Ok(Some(note + &console::strip_ansi_codes(&String::from_utf8_lossy(&end)).replace("\r\n", "\n")))
}
