"""Usage: strip.py EXECUTABLE STRIPPED SYMBOLS

Splits an x86-64 executable and moves no byte that is loaded. objcopy closes the gap before
BOLT's program headers, and Linux before 5.18 then gives the loader a wrong address for them.
"""

import struct
import sys
import zlib
from dataclasses import astuple, dataclass, replace
from pathlib import Path

SECTION = struct.Struct("<IIQQQQIIQQ")
PROGBITS, NOTE, NOBITS = 1, 7, 8
ALLOCATED = 2


@dataclass
class Section:
    name: int = 0
    kind: int = 0
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry_size: int = 0


def append(file: bytearray, section: Section, content: bytes) -> Section:
    file += bytes(-len(file) % 8) + content
    return replace(section, offset=len(file) - len(content), size=len(content))


def finish(file: bytearray, sections: list[Section]) -> bytearray:
    table = append(file, Section(), b"".join(SECTION.pack(*astuple(section)) for section in sections))
    struct.pack_into("<Q", file, 40, table.offset)
    struct.pack_into("<H", file, 60, len(sections))
    return file


def main(source: Path, stripped_path: Path, symbols_path: Path) -> None:
    elf = source.read_bytes()
    segments_at, sections_at = struct.unpack_from("<QQ", elf, 32)
    segment_size, segment_count, _, section_count, names_index = struct.unpack_from("<5H", elf, 54)
    sections = [Section(*SECTION.unpack_from(elf, sections_at + n * SECTION.size)) for n in range(section_count)]
    segments = [struct.unpack_from("<8xQ16xQ", elf, segments_at + n * segment_size) for n in range(segment_count)]

    def content(section: Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    symbols = bytearray(elf[:64])
    struct.pack_into("<Q", symbols, 32, 0)
    struct.pack_into("<H", symbols, 56, 0)
    described = [
        replace(section, kind=NOBITS)
        if section.flags & ALLOCATED and section.kind != NOTE
        else append(symbols, section, content(section))
        for section in sections[1:]
    ]
    symbols_path.write_bytes(finish(symbols, [Section(), *described]))

    stripped = bytearray(elf[: max(offset + size for offset, size in segments)])
    # Sections refer to each other by position, so one that goes leaves an empty entry.
    kept = [section if section.flags & ALLOCATED else Section() for section in sections]
    names = sections[names_index]
    kept[names_index] = append(stripped, names, content(names) + b".gnu_debuglink\0")
    link = symbols_path.name.encode()
    link += bytes(4 - len(link) % 4) + struct.pack("<I", zlib.crc32(symbols))
    kept.append(append(stripped, Section(name=names.size, kind=PROGBITS, alignment=4), link))
    stripped_path.write_bytes(finish(stripped, kept))


main(*map(Path, sys.argv[1:]))
