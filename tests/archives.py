"""Small archives. An entry is a file's text, ("link", target), or a tar type and a target."""

import io
import stat
import tarfile
import zipfile


def tar_of(entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o4777
            if isinstance(content, tuple):
                entry.type, entry.linkname = tarfile.SYMTYPE if content[0] == "link" else content[0], content[1]
                content = ""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return packed.getvalue()


def zip_of(entries):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in entries.items():
            entry, is_link = zipfile.ZipInfo(name), isinstance(content, tuple)
            entry.external_attr = ((stat.S_IFLNK if is_link else stat.S_IFREG) | 0o4777) << 16
            archive.writestr(entry, content[1] if is_link else content)
    return packed.getvalue()
