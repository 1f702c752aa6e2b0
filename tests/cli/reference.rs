//! docs/commands.md is the program's own help. `UPDATE_DOCS=1 cargo test reference` rewrites it.

use clap::CommandFactory;

fn describe(command: &mut clap::Command, page: &mut String) {
    let usage = command.render_usage().to_string().replace("Usage: ", "");
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let is_top = command.get_name() == "cairn";
    *page += &format!("\n## {}\n\n{about}.\n\n```\n{usage}\n```\n", command.get_bin_name().unwrap_or("cairn"));
    let shown = command.get_arguments().filter(|argument| {
        !argument.is_hide_set() && argument.get_id() != "help" && (is_top || !argument.is_global_set())
    });
    let rows: String = shown
        .map(|argument| {
            let short = argument
                .get_short()
                .filter(|_| argument.get_long().is_some())
                .map(|short| format!("-{short}, "))
                .unwrap_or_default();
            let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
            if argument.get_action().takes_values() {
                let choices: Vec<_> =
                    argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
                help += &if choices.is_empty() { String::new() } else { format!(" [one of: {}]", choices.join(", ")) };
                help.extend(
                    argument.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())),
                );
            }
            help.extend(argument.get_env().map(|name| format!(" [env: {}]", name.display())));
            format!(
                "| `{}` | {} |\n",
                format!("{short}{argument}").replace('|', "\\|"),
                help.trim().replace('|', "\\|")
            )
        })
        .collect();
    if !rows.is_empty() {
        *page += &format!("\n| argument | meaning |\n| --- | --- |\n{rows}");
    }
    command
        .get_subcommands_mut()
        .filter(|sub| sub.get_name() != "help" && !sub.is_hide_set())
        .for_each(|sub| describe(sub, page));
}

#[test]
fn the_command_reference_is_current() {
    let mut page = "# Commands\n\nGenerated from `cairn --help` by tests/cli/reference.rs.\n".to_owned();
    let mut command = cairn::cli::Cli::command();
    command.build();
    describe(&mut command, &mut page);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "docs/commands.md is stale: run UPDATE_DOCS=1 cargo test reference"
    );
}
