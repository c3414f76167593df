"""Acting on another user's record with no more than that user's rights. Anybody can write a record."""

import os
import pwd
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

_identity = threading.Lock()  # a process has only one, for all of its threads


class Owner(NamedTuple):
    """Of a record's file. Its writer can choose no other user, and only a group that it is in."""

    user: int
    group: int

    @property
    def trusted(self) -> bool:
        """This user can do all that we can."""
        return self.user in (0, os.getuid())

    def groups(self) -> list[int]:
        with suppress(KeyError):
            entry = pwd.getpwuid(self.user)
            return [self.group, *os.getgrouplist(entry.pw_name, entry.pw_gid)]
        return [self.group]

    def may_write(self, file: os.stat_result) -> bool:
        """By the file's mode alone."""
        if file.st_uid == self.user:
            return bool(file.st_mode & stat.S_IWUSR)
        return bool(file.st_mode & (stat.S_IWGRP if file.st_gid in self.groups() else stat.S_IWOTH))

    @property
    def can_be_assumed(self) -> bool:
        return self.trusted or os.getuid() == 0

    @contextmanager
    def rights(self) -> Iterator[None]:
        """Within this, the kernel allows only what it would allow the owner. Needs `can_be_assumed`."""
        with _identity, ExitStack() as ours:
            if not self.trusted:
                ours.callback(os.setgroups, os.getgroups())
                os.setgroups(self.groups())
                ours.callback(os.setegid, os.getegid())
                os.setegid(self.group)
                ours.callback(os.seteuid, os.geteuid())
                os.seteuid(self.user)
            yield
