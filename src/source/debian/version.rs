//! The order of Debian's version numbers, as deb-version(7) defines it.

use std::cmp::Ordering;

pub fn compare_versions(left: &str, right: &str) -> Ordering {
    let pairs = parts(left).into_iter().zip(parts(right));
    pairs.fold(Ordering::Equal, |order, (left, right)| order.then_with(|| compare_part(left, right)))
}

/// The epoch, the upstream version and the revision.
fn parts(version: &str) -> [&str; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision]
}

fn compare_part(mut left: &str, mut right: &str) -> Ordering {
    while !(left.is_empty() && right.is_empty()) {
        let order = next_pair(&mut left).cmp(&next_pair(&mut right));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// Takes a run of other characters and the number after it, as something that sorts.
fn next_pair<'a>(part: &mut &'a str) -> (Vec<i32>, usize, &'a str) {
    let (text, rest) = part.split_at(part.find(|c: char| c.is_ascii_digit()).unwrap_or(part.len()));
    let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    *part = rest;
    let weights = text.bytes().map(|byte| match byte {
        b'~' => -1,
        _ if byte.is_ascii_alphabetic() => i32::from(byte),
        _ => i32::from(byte) + 256,
    });
    let number = digits.trim_start_matches('0');
    (weights.chain([0]).collect(), number.len(), number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_dpkg_sorts_them() {
        let rising = ["1.0~~", "1.0~rc1", "1.0", "1.0-1~deb12u1", "1.0-1", "1.0a", "1.0+b1", "1.9", "1.10", "1:0.1"];
        for (index, left) in rising.iter().enumerate() {
            for (other, right) in rising.iter().enumerate() {
                assert_eq!(compare_versions(left, right), index.cmp(&other), "{left} against {right}");
            }
        }
        assert_eq!(compare_versions("0:1.01-0", "1.1"), Ordering::Equal);
    }
}
