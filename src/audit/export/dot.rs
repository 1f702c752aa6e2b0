//! The stage graph for Graphviz.

use crate::audit::{Chain, SourceKind};

/// Debian's packages are left out: their root stands for them.
pub fn dot(chain: &Chain) -> String {
    let is_shown =
        |position: usize| chain.links[position].source().is_none_or(|source| source.kind != SourceKind::Package);
    let shown = Vec::from_iter((0..chain.links.len()).map(is_shown));
    let mut lines = vec![format!("digraph {} {{", quoted(&[chain.name()]))];
    for (position, link) in chain.links.iter().enumerate().filter(|(position, _)| shown[*position]) {
        let (shape, detail) = match (link.source(), link.operation()) {
            (Some(source), _) => ("note", source.revision()),
            (_, Some(operation)) if operation.script().is_none() => ("ellipse", operation.label().to_owned()),
            _ => ("box", link.stage.output.digest().short()),
        };
        lines.push(format!("  s{position} [shape={shape}, label={}];", quoted(&[&link.stage.name, &detail])));
        for (name, input) in link.stage.inputs.iter().filter(|(_, input)| shown[**input]) {
            lines.push(format!("  s{input} -> s{position} [label={}];", quoted(&[name])));
        }
    }
    lines.push("}".to_owned());
    lines.join("\n")
}

/// Graphviz expands both backslash escapes and HTML entities in a label.
fn quoted(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
    };
    format!("\"{}\"", Vec::from_iter(lines.iter().map(escape)).join(r"\n"))
}
