"""CURVE keys. The trainer's side makes an invitation, and the rig's side accepts it."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import zmq
from pydantic import BaseModel, Field, ValidationError

from hil.errors import BadInput
from hil.home import Home
from policies.files import write_atomically

Key = Annotated[str, Field(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$")]
_File = TypeVar("_File", bound=BaseModel)
_SIZE_MAX_BYTES = 2**20


class TrainerKeys(BaseModel):
    format: Literal[1] = 1
    public: Key
    secret: Key
    rigs: dict[str, Key] = {}

    def name_of(self, key: str) -> str | None:
        """The allow-list. A rig in the trainer's own home signs with the trainer's key."""
        return next(
            (name for name, known in (self.rigs | {"(local)": self.public}).items() if known == key), None
        )


class RigKey(BaseModel):
    """Lets a rig talk to one trainer. It opens nothing on the rig, which listens to nobody."""

    format: Literal[1] = 1
    name: str
    public: Key
    secret: Key
    trainer: Key


class Keys:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._trainer_file, self._rig_file = home.keys / "trainer.json", home.keys / "rig.json"

    def trainer(self) -> TrainerKeys | None:
        return _read(self._trainer_file, TrainerKeys) if self._trainer_file.exists() else None

    def rig(self) -> RigKey | None:
        if self._rig_file.exists():
            return _read(self._rig_file, RigKey)
        if (own := self.trainer()) is None:
            return None
        return RigKey(name="(local)", public=own.public, secret=own.secret, trainer=own.public)

    def invite(self, name: str, out: Path) -> RigKey:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
            raise BadInput(f"{name!r} is no name for a rig. Use letters, digits, dots and dashes.")
        public, secret = _pair()
        own = self.trainer() or TrainerKeys(public=public, secret=secret)
        if name in own.rigs:
            raise BadInput(
                f"{name} already has a key. Run `hil keys revoke {name}` first, or use another name."
            )
        public, secret = _pair()
        invitation = RigKey(name=name, public=public, secret=secret, trainer=own.public)
        try:
            with open(out, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(invitation.model_dump_json(indent=2))
        except OSError as error:
            raise BadInput(f"Cannot create {out}: {error.strerror}. Give another --out.") from None
        own.rigs[name] = public
        self._save(self._trainer_file, own)
        return invitation

    def accept(self, path: Path) -> RigKey:
        invitation = _read(path, RigKey)
        self._save(self._rig_file, invitation)
        return invitation

    def revoke(self, name: str) -> None:
        """Takes a rig off this trainer's list, or drops this rig's own key."""
        if (own := self.trainer()) and own.rigs.pop(name, None):
            self._save(self._trainer_file, own)
        elif self._rig_file.exists() and _read(self._rig_file, RigKey).name == name:
            self._rig_file.unlink()
        else:
            raise BadInput(f"No key is named {name!r}. `hil keys list` shows them.")

    def _save(self, path: Path, content: BaseModel) -> None:
        self._home.create().keys.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, content.model_dump_json(indent=2).encode(), mode=0o600)


def _pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def _read(path: Path, kind: type[_File]) -> _File:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return kind.model_validate_json(file.read(_SIZE_MAX_BYTES))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except (ValidationError, UnicodeError):
        raise BadInput(f"{path} is not a key file from `hil keys invite`, or has been altered.") from None
