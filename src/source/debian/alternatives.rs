//! The links that a package's `postinst` would ask `update-alternatives` for, found without running it.

#[derive(Debug, PartialEq, Eq)]
pub struct Alternative {
    /// What it competes for, such as `awk`.
    pub group: String,
    pub priority: i64,
    /// Each link with its target. The first is the main one.
    pub links: Vec<(String, String)>,
}

/// Every `--install` whose main link, target and priority are spelled out.
pub fn alternatives(script: &str) -> Vec<Alternative> {
    let script = script.replace("\\\n", " ");
    let commands = script.lines().filter(|line| line.contains("update-alternatives")).filter_map(shlex::split);
    commands.filter_map(|words| parse(&words)).collect()
}

fn parse(words: &[String]) -> Option<Alternative> {
    let words: Vec<&str> = words.iter().map(|word| word.trim_end_matches(';')).collect();
    let install = words.iter().position(|&word| word == "--install")?;
    let &[link, group, target, priority] = words[install + 1..].first_chunk()?;
    let slaves = words.windows(4).filter(|window| window[0] == "--slave");
    let slaves = slaves.filter_map(|window| literal_link(window[1], window[3]));
    let links = [literal_link(link, target)?].into_iter().chain(slaves).collect();
    Some(Alternative { group: group.to_owned(), priority: priority.parse().ok()?, links })
}

fn literal_link(link: &str, target: &str) -> Option<(String, String)> {
    let literal = |path: &str| path.starts_with('/') && !path.contains(['$', '`', '*']) && !path.contains("/../");
    (literal(link) && literal(target)).then(|| (link.to_owned(), target.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelled_out_links_are_found_and_computed_ones_are_not() {
        let script = "# update-alternatives --install /bin/no no /bin/never 1\n\
                      \tupdate-alternatives --quiet --install /usr/bin/awk awk \"/usr/bin/mawk\" 5 \\\n\
                      \t  --slave /usr/bin/nawk nawk /usr/bin/mawk --slave /usr/$x x /usr/bin/mawk;\n\
                      update-alternatives --install /usr/bin/$name $name /usr/bin/tool 10\n\
                      update-alternatives --remove awk /usr/bin/mawk\n";
        let links = ["/usr/bin/awk", "/usr/bin/nawk"].map(|link| (link.to_owned(), "/usr/bin/mawk".to_owned()));
        assert_eq!(alternatives(script), [Alternative { group: "awk".into(), priority: 5, links: links.into() }]);
    }
}
