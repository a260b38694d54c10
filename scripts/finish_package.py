"""Writes maturin's wheel again without this machine's folders in it, and a tarball of the same binary.

The compilers put source paths into messages. Flags that remap them would build the C libraries a
second time, so the paths are overwritten in the binary with text of the same length.
"""

import base64
import hashlib
import io
import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def local_folders() -> list[bytes]:
    """The folders that the build read or wrote, longest first."""
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    command = ["cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", host]
    metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
    crates = {Path(package["manifest_path"]).parents[1] for package in metadata["packages"] if package["source"]}
    folders = {ROOT, Path(metadata["build_directory"]), *crates}
    # A path as short as /src could also be a part of other text.
    return sorted((bytes(folder) for folder in folders if len(folder.parts) > 2), key=len, reverse=True)


def without_folders(binary: bytes) -> bytes:
    # macOS signs what it links, and would refuse a changed binary.
    for folder in local_folders() if sys.platform == "linux" else []:
        binary = binary.replace(folder, b"/" * len(folder))
    return binary


def record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def finish(built: Path, dist: Path) -> list[Path]:
    with zipfile.ZipFile(built) as wheel:
        entries = wheel.infolist()
        files = {entry.filename: wheel.read(entry) for entry in entries}
    [program] = [name for name in files if name.endswith("/scripts/chunkbench")]
    [record] = [name for name in files if name.endswith(".dist-info/RECORD")]
    files[program] = without_folders(files[program])
    lines = [record_line(name, data) for name, data in files.items() if name != record]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()
    with zipfile.ZipFile(dist / built.name, "w") as wheel:
        for entry in entries:
            wheel.writestr(entry, files[entry.filename])

    name, version, _, _, platform = built.stem.split("-")
    stem = f"{name}-{version}-{platform}"
    members = {"chunkbench": files[program], **{file: (ROOT / file).read_bytes() for file in ("README.md", "LICENSE")}}
    with tarfile.open(dist / f"{stem}.tar.gz", "w:gz", compresslevel=6) as tarball:
        for file, data in members.items():
            member = tarfile.TarInfo(f"{stem}/{file}")
            member.size, member.mtime = len(data), int(built.stat().st_mtime)
            member.mode = 0o755 if file == "chunkbench" else 0o644
            tarball.addfile(member, io.BytesIO(data))
    return [dist / built.name, dist / f"{stem}.tar.gz"]


if __name__ == "__main__":
    print(*finish(Path(sys.argv[1]), Path(sys.argv[2])), sep="\n")
