//! The page's picture of the stage graph, as SVG.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use super::html::Text;
use crate::audit::{Chain, Link, SourceKind};
use crate::model::{Operation, input};

const PER_ROW: usize = 5;
const CELL: (usize, usize) = (212, 68);
const BOX: (usize, usize) = (196, 40);
const LABEL_CHARACTERS: usize = 27;

/// For each stage, the one that is drawn for it: a path's source, the first of some shards, or itself.
/// Shards are scripts with the same inputs whose names differ only in a last number.
fn stand_ins(chain: &Chain) -> Vec<usize> {
    let (mut stand_ins, mut first_shards) = (Vec::new(), BTreeMap::new());
    for (position, link) in chain.links.iter().enumerate() {
        let stage = &link.stage;
        stand_ins.push(match (link.operation(), stage.inputs.get(input::SOURCE)) {
            (Some(Operation::Select { .. }), Some(&source)) => stand_ins[source],
            (Some(Operation::Script(_)), _) => {
                *first_shards.entry((stem(&stage.name), &stage.inputs)).or_insert(position)
            }
            _ => position,
        });
    }
    stand_ins
}

fn stem(name: &str) -> &str {
    name.rsplit_once('-').filter(|(_, end)| end.parse::<u32>().is_ok()).map_or(name, |(stem, _)| stem)
}

/// For each stage that is drawn, those that feed it. Left out, as they would hide the rest: roots, packages,
/// the recipe's own files and single local ones.
fn edges(chain: &Chain, stand_ins: &[usize]) -> BTreeMap<usize, BTreeSet<usize>> {
    let is_detail = |link: &Link| match link.source().map(|source| source.kind) {
        Some(SourceKind::Package | SourceKind::Recipe) => true,
        Some(SourceKind::Local) => !link.stage.output.is_directory(),
        _ => false,
    };
    let (mut edges, mut pending) = (BTreeMap::new(), BTreeSet::from([chain.links.len() - 1]));
    while let Some(position) = pending.pop_last() {
        let inputs = chain.links[position].stage.materials().map(|input| stand_ins[input]);
        let inputs = BTreeSet::from_iter(inputs.filter(|&input| !is_detail(&chain.links[input])));
        pending.extend(&inputs);
        edges.insert(position, inputs);
    }
    edges
}

/// The top left corner of each box, and the height. A stage sits just above the first one that needs it.
fn lay_out(edges: &BTreeMap<usize, BTreeSet<usize>>) -> (BTreeMap<usize, (usize, usize)>, usize) {
    let (mut heights, mut layers) = (BTreeMap::new(), BTreeMap::<usize, Vec<usize>>::new());
    for (&position, inputs) in edges.iter().rev() {
        let height = heights.get(&position).copied().unwrap_or(0);
        layers.entry(height).or_default().push(position);
        for &input in inputs {
            let above = heights.entry(input).or_insert(0);
            *above = (height + 1).max(*above);
        }
    }
    let rows = layers.values().rev().flat_map(|layer| layer.rchunks(PER_ROW));
    let (mut corners, mut y) = (BTreeMap::new(), 2);
    for row in rows {
        let left = ((PER_ROW - row.len()) * CELL.0 + CELL.0 - BOX.0) / 2;
        corners.extend(row.iter().rev().zip(0..).map(|(&position, column)| (position, (left + column * CELL.0, y))));
        y += CELL.1;
    }
    (corners, y + BOX.1 + 2 - CELL.1)
}

pub(super) fn write(page: &mut String, chain: &Chain) -> fmt::Result {
    let stand_ins = stand_ins(chain);
    let edges = edges(chain, &stand_ins);
    let mut shards = vec![0; stand_ins.len()];
    chain.links.iter().zip(&stand_ins).filter(|(link, _)| link.script().is_some()).for_each(|(_, &at)| shards[at] += 1);
    let (corners, height) = lay_out(&edges);
    let (width, middle) = (PER_ROW * CELL.0, BOX.0 / 2);
    writeln!(page, r#"<svg id="graph" viewBox="0 0 {width} {height}" aria-label="The stages, inputs above">"#)?;
    for (position, inputs) in &edges {
        let (to_x, to_y) = corners[position];
        for (x, y) in inputs.iter().map(|input| corners[input]) {
            // An edge that skips rows bows out, or it would pass for the edges that it runs along.
            let bow = if x.abs_diff(to_x) < middle && to_y - y > CELL.1 { CELL.0 * 4 / 5 } else { 0 };
            let (x, y, to_x, bend) = (x + middle, y + BOX.1, to_x + middle, CELL.1 - BOX.1);
            let (out, back) = (format!("{},{}", x + bow, y + bend), format!("{},{}", to_x + bow, to_y - bend));
            writeln!(page, r#"<path d="M{x},{y} C{out} {back} {to_x},{to_y}"/>"#)?;
        }
    }
    for (position, (x, y)) in &corners {
        let link = &chain.links[*position];
        let (class, detail) = match (link.source(), link.operation()) {
            (Some(source), _) => ("source", source.version.clone().unwrap_or_else(|| source.revision())),
            (_, Some(operation)) if operation.script().is_none() => ("operation", operation.label().to_owned()),
            _ if shards[*position] > 1 => ("script", format!("{} shards", shards[*position])),
            _ => ("script", link.stage.output.digest().short()),
        };
        let name = if shards[*position] > 1 { stem(&link.stage.name) } else { &link.stage.name };
        let centre = x + middle;
        write!(page, r##"<a href="#stage-{position}" class="{class}"><title>{}</title>"##, Text(name))?;
        write!(page, r#"<rect x="{x}" y="{y}" width="{}" height="{}" rx="6"/>"#, BOX.0, BOX.1)?;
        write!(page, r#"<text x="{centre}" y="{}">{}</text>"#, y + 17, Text(&shortened(name)))?;
        writeln!(page, r#"<text x="{centre}" y="{}" class="detail">{}</text></a>"#, y + 32, Text(&shortened(&detail)))?;
    }
    writeln!(page, "</svg>")
}

fn shortened(text: &str) -> String {
    if text.chars().count() <= LABEL_CHARACTERS {
        return text.to_owned();
    }
    text.chars().take(LABEL_CHARACTERS - 1).chain(['…']).collect()
}
