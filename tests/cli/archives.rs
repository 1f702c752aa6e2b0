//! `unpack()`

use std::io::{Cursor, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};

use zip::write::SimpleFileOptions;

use crate::support::files::{deb_of, listing, tar_of, xz};
use crate::support::{Project, Run};

const UNPACK: &str = "unpack(local('archive'))";

fn unpacked(archive: &[u8]) -> Vec<String> {
    let project = Project::new();
    project.write("archive", archive);
    project.listing_of(UNPACK)
}

fn refused(archive: &[u8]) -> Run {
    let project = Project::new();
    project.write("archive", archive);
    project.evaluate(UNPACK).exits(1)
}

fn all_of(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

type Compress = fn(&[u8]) -> Vec<u8>;

const COMPRESSORS: [Compress; 4] = [
    |bytes| all_of(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())),
    |bytes| all_of(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast())),
    |bytes| zstd::encode_all(bytes, 1).unwrap(),
    xz,
];

#[test]
fn every_compression_gives_the_same_tree_also_in_several_streams_with_padding() {
    let tar =
        tar_of(&[("top/run", 0o755, "x"), ("top/é b", 0o600, "y"), ("top/l", 0, "-> run"), ("top/e/", 0o755, "")]);
    let expected = ["e/", "l -> run", "run*=x", "é b=y"];
    assert_eq!(unpacked(&tar), expected);
    for compress in COMPRESSORS {
        assert_eq!(unpacked(&compress(&tar)), expected);
        assert_eq!(unpacked(&[compress(&tar[..700]), compress(&tar[700..]), vec![0; 1000]].concat()), expected);
    }
}

#[test]
fn a_zip_keeps_modes_and_symlinks() {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("top/é/run", SimpleFileOptions::default().unix_permissions(0o755)).unwrap();
    zip.write_all(b"x").unwrap();
    zip.add_symlink("top/l", "é/run", SimpleFileOptions::default()).unwrap();
    zip.add_directory("top/e", SimpleFileOptions::default()).unwrap();
    assert_eq!(unpacked(zip.finish().unwrap().get_ref()), ["e/", "l -> é/run", "é/run*=x"]);
}

#[test]
fn sparse_files_have_their_real_names_and_bytes_in_every_format() {
    let project = Project::new();
    let file = std::fs::File::create(project.write("top/sparse", "")).unwrap();
    file.set_len(6 << 20).unwrap();
    for offset in (1..70).map(|index| index * 80_000) {
        file.write_all_at(offset.to_string().as_bytes(), offset).unwrap();
    }
    for format in ["pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax --sparse-version=1.0", "gnu"] {
        project.sh(&format!("tar --sparse --hole-detection=raw --format={format} -cf archive top"));
        assert!(project.path("archive").metadata().unwrap().len() < 1 << 20, "{format} did not leave out the holes");
        project.evaluate(UNPACK).ok();
        assert_eq!(project.sh("cmp top/sparse result/sparse; ls result/"), "sparse");
    }
}

#[test]
fn long_names_hard_links_and_many_files_come_out_as_they_went_in() {
    let project = Project::new();
    for index in 0..300 {
        project.write(format!("top/{}/{index}", index % 7), index.to_string().repeat(index * 40));
    }
    project.write(format!("top/{}/{}", "d".repeat(200), "f".repeat(200)), "long");
    project.sh("ln top/1/1 top/hard; ln -s top/ddd*/fff* top/far");
    for format in ["gnu", "pax --pax-option=comment=global"] {
        project.sh(&format!("tar --format={format} -cf archive ./top"));
        assert!(project.listing_of(UNPACK) == listing(&project.path("top")), "{format}");
    }
}

#[test]
fn read_only_folders_can_be_unpacked_and_collected() {
    let project = Project::new();
    project.write(
        "archive",
        tar_of(&[("a/", 0o555, ""), ("a/b/", 0o555, ""), ("a/b/c/", 0, ""), ("a/b/c/f", 0o444, "x")]),
    );
    assert_eq!(project.listing_of(UNPACK), ["b/c/f=x"]);
    let output = project.path("result").read_link().unwrap();
    std::fs::remove_file(project.path("result")).unwrap();
    project.run(&["gc"]).ok();
    assert!(!output.exists());
    project.run(&["verify"]).ok();
}

#[test]
fn only_a_lone_top_folder_is_stripped() {
    assert_eq!(unpacked(&tar_of(&[("a/f", 0o644, "1"), ("b/f", 0o644, "2")])), ["a/f=1", "b/f=2"]);
    assert_eq!(unpacked(&tar_of(&[("f", 0o644, "1")])), ["f=1"]);
    assert_eq!(unpacked(&tar_of(&[("a/f", 0o644, "1"), (".hidden", 0o644, "2")])), [".hidden=2", "a/f=1"]);
    assert_eq!(unpacked(&tar_of(&[("./", 0o755, ""), ("./a/b/f", 0o644, "1")])), ["b/f=1"]);
}

#[test]
fn a_setuid_member_of_a_deb_is_an_ordinary_executable() {
    let project = Project::new();
    project.write("archive", deb_of("Package: su\n", "", &[("./bin/su", 0o4755, "x"), ("./etc/", 0o755, "")]));
    assert_eq!(project.listing_of(UNPACK), ["bin/su*=x", "etc/"]);
    assert_eq!(project.path("result/bin/su").metadata().unwrap().permissions().mode() & 0o7000, 0);
}

#[test]
fn members_cannot_leave_the_tree_or_replace_a_folder() {
    refused(&tar_of(&[("a/../../f", 0o644, "x")])).says("could lead out of its tree");
    refused(&tar_of(&[("l", 0, "-> elsewhere"), ("l/f", 0o644, "x")])).says("is a file or a symlink");
    refused(&tar_of(&[("a/f", 0o644, "x"), ("a", 0o644, "y")])).says("has a folder of that name");
    assert_eq!(unpacked(&tar_of(&[("/f", 0o644, "x")])), ["f=x"]);
}

#[test]
fn a_member_nested_past_the_limit_is_refused() {
    let nested = |depth: usize| {
        let mut archive = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        header.set_mode(0o644);
        archive.append_data(&mut header, "d/".repeat(depth) + "file", &b""[..]).unwrap();
        archive.into_inner().unwrap()
    };
    assert_eq!(unpacked(&nested(250)).len(), 1);
    refused(&nested(300)).says("256");
}

#[test]
fn sizes_past_the_limits_are_refused_from_the_header() {
    let declaring = |kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_path("f").unwrap();
        header.set_mode(0o644);
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header.as_bytes().to_vec()
    };
    refused(&declaring(tar::EntryType::Regular, 1 << 40)).says("more than 64.0 GiB");
    let endless_name = [declaring(tar::EntryType::GNULongName, 1 << 40), vec![b'a'; 17 << 20]].concat();
    refused(&zstd::encode_all(&endless_name[..], 1).unwrap()).says("more than 16 MiB of headers");
}

#[test]
fn what_is_cut_short_or_no_archive_is_refused() {
    let tar = tar_of(&[("f", 0o644, &"x".repeat(2000))]);
    refused(&tar[..1500]).says("cut short");
    for compress in COMPRESSORS {
        let whole = compress(&tar);
        refused(&whole[..whole.len() - 3]).says("cut short");
    }
    refused(&xz(b"text")).says("compressed with xz, but what it holds is not a tar");
    refused(b"<!DOCTYPE html>").says("a web page");
}
