//! Starlark's errors as faults that point at the recipe's line.

use starlark::ErrorKind;
use starlark::codemap::FileSpan;

use super::files::BUILT_IN;
use super::state::location;
use crate::model::Fault;

const MAX_CALLERS: usize = 8;
const MAX_QUOTED_LINE: usize = 200;

pub(super) fn fault(error: &starlark::Error) -> Fault {
    let mut fault = match error.kind() {
        ErrorKind::Native(inner) | ErrorKind::Other(inner) => Fault::of(inner),
        ErrorKind::Fail(inner) => Fault::new(inner.to_string().trim()),
        _ => Fault::new(error.without_diagnostic().to_string()),
    };
    fault.usage = true;
    if fault.location.is_some() {
        // It comes from a loaded file, and already points there.
        return fault;
    }
    let callers = error.call_stack().frames.iter().rev().filter_map(|frame| frame.location.as_ref());
    let mut spans: Vec<&FileSpan> = error.span().into_iter().chain(callers).collect();
    spans.dedup();
    // A mistake that surfaces in the library was most likely made in the call to it.
    let blamed = spans.iter().position(|span| !span.filename().starts_with(BUILT_IN)).unwrap_or(0);
    if let Some(span) = spans.get(blamed) {
        fault.location = Some(location(span));
        let line = span.file.source_line(span.resolve_span().begin.line).trim();
        fault.details.insert(0, format!("| {}", line.chars().take(MAX_QUOTED_LINE).collect::<String>()));
        fault.details.extend(spans[..blamed].first().map(|span| format!("raised in {}", location(span))));
        fault
            .details
            .extend(spans[blamed + 1..].iter().take(MAX_CALLERS).map(|span| format!("called from {}", location(span))));
    }
    fault
}
