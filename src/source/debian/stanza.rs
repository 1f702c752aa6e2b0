//! The `Field: value` paragraphs of Debian's indexes, control files and apt sources.

#[derive(Clone, Copy)]
pub struct Stanza<'a>(pub &'a str);

impl<'a> Stanza<'a> {
    /// A field's value with its continuation lines, or nothing if there is no such field.
    pub fn get(self, field: &str) -> String {
        let mut lines = self.0.lines().filter(|line| !line.starts_with('#'));
        let first = lines.find_map(|line| line.split_once(':').filter(|(name, _)| name.eq_ignore_ascii_case(field)));
        let rest = lines.take_while(|line| line.starts_with([' ', '\t']));
        first.map(|(_, value)| value).into_iter().chain(rest).map(str::trim).collect::<Vec<_>>().join("\n")
    }

    /// The packages that a field such as `Replaces` names, whatever their versions.
    pub fn related(self, field: &str) -> Vec<String> {
        let relations = self.get(field);
        let names = relations.split([',', '|']).filter_map(|relation| relation.trim().split([' ', '(', ':']).next());
        names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
    }

    /// The paragraphs of a text whose lines end in LF.
    pub fn all(text: &'a str) -> impl Iterator<Item = Self> {
        text.split("\n\n").filter(|paragraph| !paragraph.trim().is_empty()).map(Self)
    }
}
