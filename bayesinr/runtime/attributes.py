"""Reading and setting what a file system keeps about a file besides its name and its bytes.

Linux keeps a file's access control list (ACL) as an extended attribute. While a file has one, the
group bits of its mode are the most that any named user or group may do, and not what its own
group may do. So a mode must never be copied without its ACL.
"""

import errno
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

_ACL_PREFIX = "system."
_POSIX_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
# Each machine's policy labels its own files, so the label is not a part of the file.
_LOCAL_LABEL = "security.selinux"
_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_PERMISSIONS = stat.S_IRWXU | _GROUP_AND_OTHERS
_UNCHANGED_OWNER = -1


@dataclass(frozen=True)
class Attributes:
    """The mode, time, owner and extended attributes of a file, a folder or a link."""

    mode: int
    modified_ns: int | None  # `None` leaves a file with the time at which it was written.
    owner: int
    group: int
    extended: dict[str, bytes] = field(default_factory=dict)

    @property
    def acls(self) -> dict[str, bytes]:
        """The extended attributes that are access control lists."""
        return {name: data for name, data in self.extended.items() if name.startswith(_ACL_PREFIX)}

    @property
    def shared_mode(self) -> int:
        """The permission bits that certainly hold for the whole group and for everyone else."""
        if self.acls:
            return 0
        return self.mode & _GROUP_AND_OTHERS

    def for_derived_file(self) -> "Attributes":
        """Return what a file that is made from this one gets: its permissions and its time."""
        return replace(self, mode=self.mode & _PERMISSIONS, extended=self.acls)

    def as_private_as(self, other: "Attributes") -> "Attributes":
        """Return these attributes, less any right to read or write that `other` does not give."""
        allowed = other.mode if other.acls == self.acls else other.shared_mode
        may_execute = (allowed & (stat.S_IRGRP | stat.S_IROTH)) >> 2
        withheld = _GROUP_AND_OTHERS & ~(allowed | may_execute)
        return replace(self, mode=self.mode & ~withheld)


def read_attributes(path: Path, *, follows_link: bool = True) -> Attributes:
    """Return the attributes of `path`, or raise `OSError` if any cannot be read."""
    status = os.stat(path, follow_symlinks=follows_link)
    extended = {
        name: os.getxattr(path, name, follow_symlinks=follows_link)
        for name in _extended_names(path, follows_link)
    }
    mode = stat.S_IMODE(status.st_mode)
    return Attributes(mode, status.st_mtime_ns, status.st_uid, status.st_gid, extended)


def _extended_names(path: Path, follows_link: bool) -> list[str]:
    """Return the names of a file's extended attributes. Python offers them only on Linux."""
    if not hasattr(os, "listxattr"):
        return []
    try:
        names = os.listxattr(path, follow_symlinks=follows_link)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []
    return sorted(name for name in names if name != _LOCAL_LABEL)


def apply_attributes(path: Path, attributes: Attributes) -> list[str]:
    """Give `path` these attributes, and return the names of those that the system refused.

    A link is never followed. Where the owner, the group or an ACL cannot be set, the mode is
    narrowed, so that nobody gains a right. Only root can give a file away, so the owner is never
    among the names.
    """
    _set_owner(path, attributes)
    refused = _set_extended(path, attributes)
    status = path.lstat()
    if not stat.S_ISLNK(status.st_mode):
        lacks_acl = any(name in attributes.acls for name in refused)
        with suppress(OSError):  # A FAT disk has no modes.
            path.chmod(_safe_mode(attributes, status, lacks_acl))
        if stat.S_IMODE(path.lstat().st_mode) != attributes.mode:
            refused.append("mode")
    if attributes.modified_ns is not None:
        times = (attributes.modified_ns, attributes.modified_ns)
        follows = not stat.S_ISLNK(status.st_mode)  # Windows takes no other value for a file.
        try:
            os.utime(path, ns=times, follow_symlinks=follows)
        except (OSError, OverflowError, NotImplementedError):
            refused.append("time")
    return refused


def _set_owner(path: Path, attributes: Attributes) -> None:
    """Set the owner and the group, or else the group alone, as far as this user may."""
    if not hasattr(os, "lchown"):
        return
    for owner in (attributes.owner, _UNCHANGED_OWNER):
        with suppress(OSError, OverflowError):
            os.lchown(path, owner, attributes.group)
            return


def _set_extended(path: Path, attributes: Attributes) -> list[str]:
    """Set the extended attributes, drop any inherited ACL, and return the names refused."""
    if not hasattr(os, "setxattr"):
        return list(attributes.extended)
    for name in _POSIX_ACLS:
        with suppress(OSError):
            os.removexattr(path, name, follow_symlinks=False)
    refused = []
    # An ACL may take away the right to write the others, so it goes last.
    for name in sorted(attributes.extended, key=lambda name: name.startswith(_ACL_PREFIX)):
        try:
            os.setxattr(path, name, attributes.extended[name], follow_symlinks=False)
        except (OSError, ValueError):
            refused.append(name)
    return refused


def _safe_mode(attributes: Attributes, status: os.stat_result, lacks_acl: bool) -> int:
    """Return the wanted mode, less what it would wrongly allow to a file that has `status`."""
    mode = attributes.mode
    if lacks_acl:
        mode &= ~_GROUP_AND_OTHERS
    if status.st_uid != attributes.owner:
        mode &= ~stat.S_ISUID
    if status.st_gid != attributes.group:
        everybody_as_group = (mode & stat.S_IRWXO) << 3
        mode &= ~(stat.S_ISGID | stat.S_IRWXG) | everybody_as_group
    return mode
