//! The sandbox contract, which every back end must keep.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::{Command, Stdio};

use crate::support::backends::{compile_calls, under_each_backend};
use crate::support::{Project, Run, digest, root, wait_for};

under_each_backend!(
    host_files_are_out_of_reach,
    host_listeners_are_out_of_reach,
    inputs_and_root_cannot_be_changed,
    the_callers_settings_do_not_show,
    the_machine_is_always_the_same,
    ordinary_programs_work,
    children_that_end_disturb_no_call,
    a_root_cannot_displace_the_contracts_paths,
    two_paths_never_share_an_inode,
    a_layer_of_changes_shows_as_one_tree,
    fixed_addresses_repeat,
    no_process_outlives_its_script_or_cairn,
    a_script_may_be_long,
    a_shell_has_a_terminal_of_its_own,
);

/// A project whose target `t` runs `script`, with `refused COMMAND...` defined, the folder `/in/src`,
/// the file `/in/file` and the program `/in/calls`.
fn project(script: &str) -> Project {
    let project = Project::new();
    project.write("src/a", "a\n");
    project.write("file", "file\n");
    compile_calls(&project);
    set_script(&project, script, "");
    project
}

fn set_script(project: &Project, script: &str, more: &str) {
    let script = format!("refused() {{ if \"$@\"; then echo \"error: allowed: $*\"; exit 1; fi; }}\n{script}");
    let inputs = r#"{"src": local("src"), "again": local("src"), "file": local("file"), "same": local("file"), "calls": local("calls")}"#;
    project.recipe(&format!("t = run('t', {script:?}, inputs = {inputs}, {more})"));
}

fn build(project: &Project, backend: &str) -> serde_json::Value {
    project.build(&["t", "--sandbox", backend])
}

fn host_files_are_out_of_reach(backend: &str) {
    let project = project("");
    let (secret, planted, store) = (project.write("secret", "x"), project.path("planted"), project.store());
    let script = format!(
        "refused cat {secret:?}; refused test -e {secret:?}; refused ls {store:?}; refused touch {planted:?}
        refused cat /../..{secret:?}; refused cat /proc/self/root{secret:?}; refused cat /proc/self/cwd/../..{secret:?}
        ln -s {secret:?} link; refused cat link; refused chmod 777 link; refused ln {secret:?} hard
        refused test -e /sys; refused test -e /proc/sys; refused test -e /proc/{pid}/cmdline; refused /in/calls exists {pid}
        refused /in/calls join {group}; ls /.. > /out/top",
        pid = std::process::id(),
        group = nix::unistd::getpgrp()
    );
    set_script(&project, &script, "");
    build(&project, backend);
    assert!(!planted.exists());
    let top = project.read("result/top");
    let top: Vec<_> = top.lines().filter(|name| !name.starts_with("lib") && *name != "usr").collect();
    assert_eq!(top, ["bin", "build", "cairn", "dev", "etc", "in", "out", "proc", "tmp"]);
}

fn host_listeners_are_out_of_reach(backend: &str) {
    let project = project("");
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let path = project.path("socket").display().to_string();
    let _named = UnixListener::bind(&path).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&path).unwrap()).unwrap();
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port().to_string());
    let script = format!(
        "refused /in/calls tcp {tcp_port}; refused /in/calls unix {path}; refused /in/calls abstract {path}
        /in/calls udp {udp_port} || true"
    );
    set_script(&project, &script, "");
    build(&project, backend);
    udp.set_nonblocking(true).unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    for call in [["tcp", &tcp_port], ["udp", &udp_port], ["unix", &path], ["abstract", &path]] {
        Run::of(Command::new(project.path("calls")).args(call)).ok();
    }
}

fn inputs_and_root_cannot_be_changed(backend: &str) {
    let project = project(
        r#"describe() { stat -c '%n %a %Y %s' /in/src /in/src/* /in/file /bin/cat /etc/passwd /dev/null; }
        describe > before
        for file in /in/src/a /in/file /bin/cat /etc/passwd; do
            refused sh -c "echo x >> $file"; refused sh -c ": > $file"; refused rm -f $file; refused mv $file moved
            refused chmod 600 $file; refused touch $file; refused ln $file hard
            refused chmod 600 /proc/self/fd/3 3< $file; refused sh -c 'echo x > /proc/self/fd/3' 3< $file
            refused touch - 1< $file; refused /in/calls flags < $file; ln -sf $file link; refused touch link; rm -f moved
        done
        refused touch /in/src/new; refused touch /in/new; refused mkdir /new; refused chmod 700 /in/src
        refused chmod 666 /dev/null; refused mv /out /build/out
        test "$(describe)" = "$(cat before)"; cat /in/src/a /in/file > /out/text"#,
    );
    build(&project, backend);
    assert_eq!(project.read("result/text"), "a\nfile\n");
}

fn the_callers_settings_do_not_show(backend: &str) {
    let project = project("");
    let script = "env | sort > /out/env; cat > /out/stdin; refused sh -c ': < /dev/tty'; refused sh -c ': <&7'
        { umask; ulimit -s; ulimit -c; grep -E '^Sig(Blk|Ign)' /proc/self/status; } > /out/process
        refused grep -q SECRET /proc/1/environ /proc/$PPID/environ";
    set_script(&project, script, "env = {'MINE': 'a b', 'TZ': 'CET'}");
    let cairn = project.command(&[]);
    let mut shell = Command::new("sh");
    let caller = "umask 077; ulimit -Ss 4096; trap '' HUP USR1; echo input | ./calls on-terminal \"$@\" 7< build.star";
    shell.args(["-c", caller, "sh"]).arg(cairn.get_program()).args(["build", "t", "-j3", "--sandbox", backend]);
    shell.envs(cairn.get_envs().map(|(name, value)| (name, value.unwrap()))).env("SECRET", "x");
    Run::of(shell.current_dir(project.path(""))).ok();
    let env = "CAIRN_JOBS=3\nHOME=/build\nLC_ALL=C\nMINE=a b\n\
        PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/cairn/bin\nPWD=/build\nSOURCE_DATE_EPOCH=315619200\nTZ=CET\n";
    let added_by_bash = |line: &&str| line.starts_with("SHLVL=") || line.starts_with("_=");
    assert_eq!(project.read("result/env").split_inclusive('\n').filter(|l| !added_by_bash(l)).collect::<String>(), env);
    assert_eq!(project.read("result/stdin"), "");
    assert_eq!(project.read("result/process"), "0022\n8192\n0\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

fn the_machine_is_always_the_same(backend: &str) {
    let project = project(
        "{ uname -snrvm; id; /in/calls user; pwd -P; stat -c '%n %a %U %G %Y' / /in /in/src /in/src/a /in/same /etc/passwd /bin/sh
        stat -c '%n %a %u' /build /out /tmp; find /build /out /tmp /dev/shm -mindepth 1; ls /dev; } > /out/facts",
    );
    build(&project, backend);
    let expected = "Linux cairn 6.1.0 #1 SMP x86_64
        uid=1000(builder) gid=1000(builder) groups=1000(builder)
        builder
        /build
        / 755 builder builder 315619200
        /in 755 builder builder 315619200
        /in/src 755 builder builder 315619200
        /in/src/a 644 builder builder 315619200
        /in/same 644 builder builder 315619200
        /etc/passwd 644 builder builder 315619200
        /bin/sh 755 builder builder 315619200
        /build 755 1000 /out 755 1000 /tmp 755 1000
        /out/facts
        fd full null ptmx pts random shm stderr stdin stdout tty urandom zero";
    assert_eq!(
        Vec::from_iter(project.read("result/facts").split_whitespace()),
        Vec::from_iter(expected.split_whitespace())
    );
}

fn ordinary_programs_work(backend: &str) {
    let project = project(
        r#"/in/calls semaphore; /in/calls pty
        mkdir -p a/deep b; echo x > a/x; /in/calls rename a/x b/x; /in/calls rename a/deep b/deep; ln b/x a/hard
        mkfifo fifo; echo through > fifo & test "$(cat fifo)" = through
        printf '#!/bin/sh -e\necho "$0 $1"\n' > /tmp/tool; chmod +x /tmp/tool; test "$(/tmp/tool 'a b')" = '/tmp/tool a b'
        ln -s /in/src abs; test "$(cd abs; pwd -P)" = /in/src; test "$(cat abs/../file)" = file
        test "$(stat -c %N /proc/self/exe)" = "'/proc/self/exe' -> '/bin/stat'"
        /in/calls serve socket; test -S socket; test "$(/in/calls from-thread /tmp/tool x)" = '/tmp/tool x'
        test "$(/tmp/tool $(seq 5000))" = '/tmp/tool 1'; test "$(/in/calls name)" = '/in/calls 1000'
        grep -q ' /bin/grep$' /proc/self/maps; cp -a /in/src copy; test "$(stat -c %Y copy/a)" = 315619200
        (umask 027; mkdir masked; : > masked/x; test "$(stat -c %a masked masked/x | tr '\n' ' ')" = '750 640 ')
        chmod 444 copy/a; refused test -w copy/a; refused sh -c ': > copy/a'; refused /in/calls rename copy /out/copy
        cp /bin/cat program; ./program /dev/null; cp /bin/uname program; test "$(./program)" = Linux
        sh -c 'cd /proc/self; test -d fd'
        sleep 100 & kill $!; wait $! || test $? = 143
        head -c 4 /dev/urandom /dev/zero > /dev/null; echo piped | cat /dev/stdin > /out/text
        echo one; echo two > /dev/stderr; echo three > /dev/stdout"#,
    );
    build(&project, backend);
    assert_eq!(project.read("result/text"), "piped\n");
    project.run(&["log", "t"]).ok().says("one\ntwo\nthree\n");
}

fn children_that_end_disturb_no_call(backend: &str) {
    let script = "for round in $(seq 150); do sleep 0 & for look in $(seq 30); do test -e /in/src/a; done; done";
    build(&project(script), backend);
}

fn a_root_cannot_displace_the_contracts_paths(backend: &str) {
    let project = Project::new();
    let root = project.path("root, with: odd signs");
    Run::of(Command::new("cp").arg("-r").arg(root::basic()).arg(&root)).ok();
    for name in ["in/stale", "build/stale", "etc/passwd", "etc/kept", "out"] {
        project.write(root.join(name), "of the root\n");
    }
    for name in ["dev", "proc", "tmp"] {
        std::os::unix::fs::symlink("/etc", root.join(name)).unwrap();
    }
    let script =
        "test -c /dev/null -a -d /proc/self/fd; id -un > /out/text; find /in /build /tmp /etc | sort >> /out/text";
    project.recipe_on(&root, &format!("t = run('t', {script:?})"));
    project.build(&["t", "--sandbox", backend, "--store", "a store, with: signs é"]);
    assert_eq!(
        project.read("result/text"),
        "builder\n/build\n/etc\n/etc/group\n/etc/hosts\n/etc/kept\n/etc/passwd\n/in\n/tmp\n"
    );
}

fn two_paths_never_share_an_inode(backend: &str) {
    let project =
        project("stat -c '%d %i' /in/src /in/again /in/src/a /in/again/a /in/file /in/same | sort -u > /out/ids");
    build(&project, backend);
    assert_eq!(project.read("result/ids").lines().count(), 6);
}

fn a_layer_of_changes_shows_as_one_tree(backend: &str) {
    let project = project("cd /in/src/many; { ls | wc -l; cat 1 2 new ../a; } > /out/text; refused test -e 0");
    for index in 0..1100 {
        project.write(format!("src/many/{index}"), format!("{index}\n"));
    }
    project.run(&["build", "t", "--sandbox", backend]).exits(1);
    std::fs::rename(project.path("src/many/0"), project.path("src/many/new")).unwrap();
    project.write("src/many/1", "changed\n");
    build(&project, backend);
    assert_eq!(project.read("result/text"), "1100\nchanged\n2\n0\na\n");
}

fn fixed_addresses_repeat(backend: &str) {
    let addresses = |fixed: &str, jobs: &str| {
        let project = project("");
        set_script(&project, "/in/calls addresses > /out/text", &format!("fixed_addresses = {fixed}"));
        digest(&project.build(&["t", "--sandbox", backend, "-j", jobs]))
    };
    assert_eq!(addresses("True", "1"), addresses("True", "128"));
    assert_ne!(addresses("False", "1"), addresses("False", "1"));
}

fn no_process_outlives_its_script_or_cairn(backend: &str) {
    let mark = format!("{}.{}", std::process::id(), backend.len());
    let is_alive = || {
        let mut commands =
            std::fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
        commands.any(|command| command == format!("sleep\0{mark}\0").as_bytes())
    };
    let project = project(&format!("(sleep {mark} &); sleep 0.1"));
    build(&project, backend);
    assert!(!is_alive());

    set_script(&project, &format!("(sleep {mark} &); cairn-step sleep {mark}"), "");
    let mut cairn = project.spawn(&["build", "t", "--sandbox", backend]);
    wait_for("the script", || is_alive().then_some(()));
    cairn.kill().unwrap();
    cairn.wait().unwrap();
    wait_for("its processes to end", || (!is_alive()).then_some(()));
}

fn a_script_may_be_long(backend: &str) {
    let project = project(&format!("{}echo done > /out/text", ": padding\n".repeat(20_000)));
    build(&project, backend);
    assert_eq!(project.read("result/text"), "done\n");
    set_script(&project, "true", "env = {'BIG': 'x' * 200000}");
    project.run(&["build", "t", "--sandbox", backend]).says("BIG is longer than");
}

fn a_shell_has_a_terminal_of_its_own(backend: &str) {
    let project = project("echo built > /out/text");
    let pty = nix::pty::openpty(None, None).unwrap();
    let stream = || Stdio::from(pty.slave.try_clone().unwrap());
    let mut command = project.command(&["shell", "t", "--sandbox", backend]);
    let mut cairn = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
    drop((command, pty.slave));
    let mut terminal = std::fs::File::from(pty.master);
    terminal.write_all(b"test -t 0 && sh $CAIRN_SCRIPT && tr a-z A-Z < /out/text > /dev/tty; exit 3\n").unwrap();
    let mut shown = Vec::new();
    // A pty ends with an error.
    terminal.read_to_end(&mut shown).unwrap_err();
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("BUILT"), "{shown}");
    assert_eq!(cairn.wait().unwrap().code(), Some(3));
}

/// cairn under each of `limits`, which calls.c imposes.
fn locked_down(project: &Project, limits: &[&str], args: &[&str]) -> Run {
    let (cairn, calls) = (project.command(&[]), project.path("calls"));
    let mut command = Command::new("env");
    for limit in limits {
        command.arg(&calls).arg(limit);
    }
    command.arg(cairn.get_program()).args(args).current_dir(project.path(""));
    Run::of(command.envs(cairn.get_envs().map(|(name, value)| (name, value.unwrap()))))
}

#[test]
fn a_host_without_namespaces_builds_the_same_bytes() {
    let project = project("cairn-step sh -c 'find /in/src /etc; id; uname -a' > /out/text; cp -r /in/src /out");
    let expected = build(&project, "namespaces")["targets"][0].clone();
    for limit in ["no-mounts", "container"] {
        let run = |args: &[&str]| locked_down(&project, &[limit], &[args, &["--store", limit]].concat());
        run(&["build", "t", "--sandbox", "namespaces"]).exits(1).says("does not work on this host").says("hint:");
        run(&["doctor"]).ok().says("missing  namespaces sandbox").says("builds will use the landlock sandbox");
        let built = run(&["build", "t", "--json"]).ok().says("using the landlock sandbox").json();
        assert_eq!(
            [&built["targets"][0]["key"], &built["targets"][0]["digest"]],
            [&expected["key"], &expected["digest"]]
        );
        run(&["why", "t"]).ok().says("landlock sandbox");
    }
}

#[test]
fn fixed_addresses_are_the_same_under_both_back_ends() {
    let project = project("");
    set_script(&project, "cp /in/calls a-long-name; ./a-long-name addresses > /out/text", "fixed_addresses = True");
    let [first, second] =
        ["namespaces", "landlock"].map(|name| project.build(&["t", "--sandbox", name, "--store", name]));
    assert_eq!(digest(&first), digest(&second));
    locked_down(&project, &["container"], &["build", "t"]).ok().says("marked as not reproducible");
}

#[test]
fn a_host_with_no_sandbox_is_told_both_fixes() {
    let project = project("true");
    let run = locked_down(&project, &["container", "no-landlock"], &["build", "t"]);
    run.exits(1).says("no sandbox works").says("Landlock is not available").says("lsm=").says("namespaces:");
    locked_down(&project, &["no-landlock"], &["build", "t"]).ok();
}
