//! Steps: what is replayed, what is run again, and that a replay equals a run.

use std::path::PathBuf;
use std::process::Command;

use crate::support::backends::{compile_calls, under_each_backend};
use crate::support::{Project, Run, digest, root};

under_each_backend!(
    an_edit_runs_only_what_it_touches,
    whatever_a_compile_reads_is_an_input,
    sizes_count_unless_the_caller_ignores_them,
    date_and_time_macros_replay_as_they_run,
    programs_and_their_interpreters_are_inputs,
    every_kind_of_effect_is_replayed,
    a_failed_step_is_not_kept,
    a_killed_build_repeats_only_running_steps,
    a_script_cannot_plant_a_result,
    large_inputs_are_never_stale,
    what_cannot_be_recorded_just_runs,
    steps_that_write_one_file_lose_nothing,
    all_derivations_share_the_slots,
);

/// A root with this machine's GCC, binutils and make, and no headers or libraries to build against.
pub fn compiler_root() -> PathBuf {
    let cc1 = Run::of(Command::new("gcc").arg("-print-prog-name=cc1")).ok().stdout;
    let root = root::with_programs(&["gcc", cc1.trim(), "as", "ld", "make"]);
    // Fails if it is there from an earlier test.
    let _ = std::os::unix::fs::symlink(cc1.trim(), root.join("bin/cc1"));
    root
}

struct Case<'a> {
    project: Project,
    backend: &'a str,
}

impl<'a> Case<'a> {
    /// The target `t` runs `script` with `src` at `/in/src`. The option `again` only changes its key.
    fn new(backend: &'a str, root: &std::path::Path, script: &str) -> Self {
        let project = Project::new();
        std::fs::create_dir(project.path("src")).unwrap();
        let script = format!("{script:?} + '\\n#' + option('again', default = '')");
        project.recipe_on(root, &format!("t = run('t', {script}, inputs = {{'src': local('src')}})"));
        Self { project, backend }
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        self.project.write(format!("src/{name}"), content)
    }

    /// How many steps ran and how many were replayed.
    #[track_caller]
    fn steps(&self, more: &[&str]) -> (u64, u64) {
        let steps = &self.project.build(&[&["t", "--sandbox", self.backend], more].concat())["steps"];
        (steps["ran"].as_u64().unwrap(), steps["replayed"].as_u64().unwrap())
    }

    #[track_caller]
    fn equals_a_fresh_build(&self) {
        let build = |more: &[&str]| digest(&self.project.build(&[&["t", "--sandbox", self.backend], more].concat()));
        let fresh = tempfile::tempdir_in(self.project.path("")).unwrap().keep();
        assert_eq!(build(&["--store", fresh.to_str().unwrap()]), build(&[]));
    }

    fn text(&self) -> String {
        self.project.read("result/text")
    }
}

const MAKEFILE: &str = "/out/all.o: $(patsubst /in/src/%.c,%.o,$(sort $(wildcard /in/src/*.c)))
\tcairn-step --memory=100M ld -r $^ -o $@
%.o: /in/src/%.c
\tcairn-step gcc -ffreestanding -g -c $< -o $@
";

fn an_edit_runs_only_what_it_touches(backend: &str) {
    let case = Case::new(backend, &compiler_root(), "make -f /in/src/Makefile -j$CAIRN_JOBS");
    case.write("Makefile", MAKEFILE);
    case.write("shared.h", "#define N 1\n");
    case.write("a.c", "#include \"shared.h\"\nint a = N;\n");
    case.write("b.c", "#include \"shared.h\"\nint b = N;\n");
    case.write("c.c", "int c = 3;\n");
    assert_eq!(case.steps(&["-j2"]), (4, 0));
    case.write("unread", "");
    assert_eq!(case.steps(&["-j12"]), (0, 4));
    case.write("c.c", "int c = 4;\n");
    assert_eq!(case.steps(&["-j1"]), (2, 2));
    case.write("shared.h", "#define N 1 /* the objects come out the same */\n");
    assert_eq!(case.steps(&[]), (2, 2));
    case.write("d.c", "int d;\n");
    assert_eq!(case.steps(&[]), (2, 3));
    case.equals_a_fresh_build();
}

fn whatever_a_compile_reads_is_an_input(backend: &str) {
    // Once from the input, and once from a copy that the script may change.
    let script = "cp -r /in/src .; for src in /in/src /build/src; do
        cd $src; cairn-step gcc -Ifirst -Isecond @flags -c a.c -o /tmp/a.o
        cat /tmp/a.o >> /out/text; rm /tmp/a.o; done";
    let case = Case::new(backend, &compiler_root(), script);
    case.write("a.c", "#include <word.h>\nchar word[] = WORD FLAG;\nasm(\".incbin \\\"seed\\\"\");\n");
    case.write("second/word.h", "#define WORD \"second\"\n");
    case.write("flags", "-DFLAG=\\\"one\\\"");
    case.write("seed", "seed-1");
    assert_eq!(case.steps(&[]), (2, 0));
    for (name, content, expected) in [
        ("first/word.h", "#define WORD \"shadow\"\n", "shadowone"),
        ("flags", "-DFLAG=\\\"two\\\"", "shadowtwo"),
        ("seed", "seed-2", "seed-2"),
    ] {
        case.write(name, content);
        assert_eq!(case.steps(&[]), (2, 0), "{name}");
        let objects = std::fs::read(case.project.path("result/text")).unwrap();
        assert_eq!(String::from_utf8_lossy(&objects).matches(expected).count(), 2);
    }
    case.write("first/unused.h", "");
    assert_eq!(case.steps(&[]), (0, 2));
}

fn sizes_count_unless_the_caller_ignores_them(backend: &str) {
    let script = "cairn-step $(cat /in/src/option) sh -c 'cat /in/src/opened; test -f /in/src/seen && echo file' > /out/text || true";
    let case = Case::new(backend, root::basic(), script);
    let after = |name, content| {
        case.write(name, content);
        case.steps(&[])
    };
    case.write("option", "--ignore-sizes");
    case.write("opened", "a ");
    assert_eq!(after("seen", "1"), (1, 0));
    assert_eq!(after("seen", "22"), (0, 1));
    assert_eq!(after("opened", "bb "), (1, 0));
    assert_eq!(after("seen", "333"), (0, 1));
    assert_eq!(case.text(), "bb file\n");
    assert_eq!(after("option", ""), (1, 0));

    case.write("option", "--ignore-sizes");
    case.project.sh("chmod +x src/seen");
    assert_eq!(case.steps(&[]), (1, 0));
    case.project.sh("rm src/seen; mkdir src/seen");
    assert_eq!(after("seen/inside", ""), (1, 0));
    assert_eq!(case.text(), "bb ");
}

fn date_and_time_macros_replay_as_they_run(backend: &str) {
    let case =
        Case::new(backend, &compiler_root(), "cp /in/src/a.c .; cairn-step gcc -ffreestanding -E -P a.c -o /out/text");
    case.write("a.c", "__DATE__ __TIME__ __TIMESTAMP__\n");
    assert_eq!(case.steps(&[]), (1, 0));
    assert_eq!(case.steps(&["-Dagain=1"]), (0, 1));
    assert_eq!(case.text(), "\"Jan  2 1980\" \"00:00:00\" \"Wed Jan  2 00:00:00 1980\"\n");
}

fn programs_and_their_interpreters_are_inputs(backend: &str) {
    let script = "cp /in/src/* .; chmod +x *; PATH=/build:$PATH; cairn-step tool > /out/text; cairn-step ./calls link data /build/byte";
    let case = Case::new(backend, root::basic(), &format!("{script}; cat byte >> /out/text"));
    compile_calls(&case.project);
    std::fs::rename(case.project.path("calls"), case.project.path("src/calls")).unwrap();
    case.write("tool", "#!/build/interpreter\n");
    case.write("interpreter", "#!/bin/sh\necho one\n");
    case.write("data", "x");
    assert_eq!((case.steps(&[]), case.text()), ((2, 0), "one\nx".into()));
    case.write("interpreter", "#!/bin/sh\necho two\n");
    assert_eq!((case.steps(&[]), case.text()), ((1, 1), "two\nx".into()));
    case.write("data", "y");
    assert_eq!((case.steps(&[]), case.text()), ((1, 1), "two\ny".into()));
}

fn every_kind_of_effect_is_replayed(backend: &str) {
    let script = r#"mkdir -p gone/deep moved/deep folder; touch gone/deep/x moved/deep/y removed kind
        echo old > appended; echo same > same; echo m > mode; ln -s same link; touch -d 1990-01-01 same touched
        echo input | cairn-step sh -ec 'rm -r gone removed kind folder; mv moved /build/there; mkdir kind; echo f > folder
            echo new >> appended; chmod 750 mode; ln -sf mode link; : >> same; touch touched; ln appended hard
            mkdir locked; echo l > locked/l; chmod 555 locked; echo o > /out/made; cat; ls -f; echo "e$(env | grep JOBS)" >&2
            cairn-step sh -c "echo nested"' > /out/stdout 2> /out/stderr
        { find . -printf '%p %y %m %l\n' | sort; cat appended hard folder; find same touched -newermt 2000-01-01; } > /out/text"#;
    let case = Case::new(backend, root::basic(), script);
    let expected = ". d 755 \n./appended f 644 \n./folder f 644 \n./hard f 644 \n./kind d 755 \n./link l 777 mode\n\
        ./locked d 555 \n./locked/l f 644 \n./mode f 750 \n./same f 644 \n./there d 755 \n./there/deep d 755 \n\
        ./there/deep/y f 644 \n./touched f 644 \nold\nnew\nold\nnew\nf\ntouched\n";
    let listing = ".\n..\nappended\nfolder\nhard\nkind\nlink\nlocked\nmode\nsame\nthere\ntouched\nnested\n";
    for (again, steps) in [("-Dagain=1", (1, 0)), ("-Dagain=2", (0, 1))] {
        assert_eq!(case.steps(&[again]), steps);
        let outputs = ["text", "stdout", "stderr", "made"].map(|name| case.project.read(format!("result/{name}")));
        assert_eq!(outputs, [expected, listing, "e\n", "o\n"]);
    }
}

fn a_failed_step_is_not_kept(backend: &str) {
    let script = "cairn-step sh -c 'echo partial > /out/text; exit 7' || echo $? >> /out/text
        cairn-step sh -c 'kill -TERM $$' || echo $? >> /out/text; cairn-step absent || echo $? >> /out/text
        cairn-step --memory=lots true 2>> /out/text || true";
    let case = Case::new(backend, root::basic(), script);
    assert_eq!((case.steps(&[]), case.steps(&["-Dagain=1"])), ((3, 0), (3, 0)));
    assert_eq!(case.text(), "partial\n7\n143\n127\ncairn-step: \"lots\" is not a size, such as 4G\n");
}

fn a_killed_build_repeats_only_running_steps(backend: &str) {
    let case = Case::new(backend, &compiler_root(), "make -f /in/src/Makefile -j$CAIRN_JOBS");
    case.write("Makefile", &format!("{MAKEFILE}\ttouch $@.done; sleep 0.1\n"));
    for index in 10..22 {
        case.write(&format!("f{index}.c"), &format!("int f{index};\n"));
    }
    let mut cairn = case.project.spawn(&["build", "t", "-j2", "--sandbox", backend]);
    let folder = case.project.wait_for_build_file("f15.o.done").with_file_name("");
    cairn.kill().unwrap();
    cairn.wait().unwrap();
    let finished = (10..22).filter(|index| folder.join(format!("f{index}.o")).exists()).count() as u64;
    let (ran, replayed) = case.steps(&["-j2"]);
    assert!(finished >= 5 && replayed >= finished && ran + replayed == 13, "{finished} {ran} {replayed}");
    case.equals_a_fresh_build();
}

fn a_script_cannot_plant_a_result(backend: &str) {
    let step = "cairn-step sh -c 'sleep 0.2; cat data shadow > /out/text 2>&-; sleep 0.2'";
    let script = format!(
        "echo honest > data
        if test -e /in/src/meddle; then
            (sleep 0.1; echo planted | cat > data; echo planted > shadow; sleep 0.2; echo honest > data; rm shadow) &
        fi
        {step}; wait"
    );
    let case = Case::new(backend, root::basic(), &script);
    let meddle = case.write("meddle", "");
    case.steps(&[]);
    std::fs::remove_file(meddle).unwrap();
    case.steps(&[]);
    assert_eq!(case.text(), "honest\n");
}

fn large_inputs_are_never_stale(backend: &str) {
    let script = "seq 100000 > big; sleep 0.05; first() { cairn-step sed -n \"1p;#$1\" big >> /out/text; }
        first 1; first 2; cairn-step sh -c 'printf 7 1<> big; exit 1' || sleep 0.05
        first 3; first 4; printf 8 1<> big; first 5; printf 9 1<> big; first 5; cairn-step stat -c %h big >> /out/text";
    let case = Case::new(backend, root::basic(), script);
    assert_eq!((case.steps(&[]), case.text()), ((8, 0), "1\n1\n7\n7\n8\n9\n1\n".into()));
    assert_eq!((case.steps(&["-Dagain=1"]), case.text()), ((1, 7), "1\n1\n7\n7\n8\n9\n1\n".into()));
}

fn what_cannot_be_recorded_just_runs(backend: &str) {
    let script = "mkfifo fifo; echo piped > fifo &
        cairn-step sh -c 'echo once >> /out/text; cairn-step cat fifo >> /out/text; env | grep JOBS || true' >> /out/text
        cairn-step cat /dev/fd/3 3< /in/src/a >> /out/text
        (sleep 1.5; touch go) &
        cairn-step sh -c 'until test -e go; do sleep 0.05; done; echo waited' >> /out/text";
    let case = Case::new(backend, root::basic(), script);
    case.write("a", "inherited\n");
    assert_eq!((case.steps(&["-j1"]), case.text()), ((3, 0), "once\npiped\ninherited\nwaited\n".into()));
    case.project.run(&["log", "t"]).says("is not recorded: \"/build/fifo\" is a FIFO");
    assert_eq!(case.steps(&["-j1", "-Dagain=1"]), (3, 0));
}

fn steps_that_write_one_file_lose_nothing(backend: &str) {
    let script = "for n in $(seq 12); do cairn-step sh -c \"mkdir -p d; echo $n >> d/log\" & done; wait; sort -n d/log > /out/text";
    let case = Case::new(backend, root::basic(), script);
    for again in ["-Dagain=1", "-Dagain=2"] {
        case.steps(&["-j6", again]);
        assert_eq!(case.text(), (1..=12).map(|n| format!("{n}\n")).collect::<String>());
    }
}

fn all_derivations_share_the_slots(backend: &str) {
    let most_at_once = |option: &str| {
        let step = format!("cairn-step {option} sh -c 'date +%s%N+; sleep 0.2; date +%s%N-' NAME$n > /out/$n");
        let script = format!("for n in 1 2 3; do {step} & done; wait");
        let define = |name| format!("{name} = run('{name}', {:?})\n", script.replace("NAME", name));
        let project = Project::with_recipe(&["a", "b"].map(define).concat());
        let built = project.build(&["a", "b", "-j2", "--sandbox", backend]);
        let outputs = [0, 1].map(|index| PathBuf::from(built["targets"][index]["path"].as_str().unwrap()));
        let times: String = outputs.iter().flat_map(|out| ["1", "2", "3"].map(|n| project.read(out.join(n)))).collect();
        let mut events = Vec::from_iter(times.lines());
        events.sort();
        let running = events.iter().scan(0, |now, event| {
            *now += if event.ends_with('+') { 1 } else { -1 };
            Some(*now)
        });
        running.max().unwrap()
    };
    assert_eq!((most_at_once(""), most_at_once("--memory=1000T")), (2, 1));
}

#[test]
fn gc_keeps_the_most_recently_used_steps() {
    let case =
        Case::new("auto", root::basic(), "cairn-step sh -c 'cat /in/src/a; head -c 1000000 /dev/urandom > junk'");
    let steps = |content: &str, again: &str| {
        case.write("a", content);
        case.project.build(&["t", again])["steps"]["replayed"] == 1
    };
    assert_eq!([steps("1", "-Dagain=1"), steps("2", "-Dagain=1"), steps("1", "-Dagain=2")], [false, false, true]);
    case.project.run(&["gc"]).ok();
    assert_eq!([steps("2", "-Dagain=3"), steps("1", "-Dagain=3")], [true, true]);
    case.project.run(&["gc", "--steps", "1.5M"]).ok();
    assert_eq!([steps("1", "-Dagain=4"), steps("2", "-Dagain=4")], [true, false]);
    case.project.run(&["gc", "--max-size", "0"]).ok();
    assert!(!steps("1", "-Dagain=5"));
}
