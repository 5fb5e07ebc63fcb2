"""Comparing the name and the attributes that a restore gives an entry with its original's."""

import os

from bayesinr.archive.fingerprints import sha256_of_names
from bayesinr.archive.restore import Entity
from bayesinr.archive.scan import Entry, Kind
from bayesinr.errors import ImageError
from bayesinr.losses import Loss, LossKind, listing
from bayesinr.runtime.attributes import Attributes, read_attributes


def attribute_losses(entity: Entity, original: Entry, *, has_other_losses: bool) -> list[Loss]:
    """Return what an entity lacks of its original's name and attributes.

    `has_other_losses` says that its content is not whole. It may then come back in another
    format, and the new extension is a part of that loss.
    """
    member = entity.step.member
    # Files that were compressed one by one never claimed to stand for the folder around them.
    is_unrecorded_top = member.path == member.top and not member.record
    if entity.attributes is None or is_unrecorded_top:
        return []
    try:
        wanted = read_attributes(original.path, follows_link=original.kind != Kind.LINK)
        compares_time = _time_counts(entity, original)
    except OSError as error:
        raise ImageError(f"cannot read {original.path}: {error.strerror}") from error
    differing = _differing_extended(entity.attributes, wanted)
    # A file that was named itself comes back wherever, and as whatever, the user says.
    if member.top is not None:
        differing = _differing_basics(entity.attributes, wanted, compares_time) + differing
    losses = []
    if differing:
        text = (
            f"its {listing(differing)} would not come back; compress --copy-others, run again on "
            "its folder, records that"
        )
        losses.append(Loss(LossKind.ATTRIBUTES, text))
    is_renamed = member.kind != Kind.FOLDER and entity.step.output.name != original.path.name
    if member.top is not None and is_renamed and not has_other_losses:
        text = f"it would come back as {entity.step.output.name}"
        losses.append(Loss(LossKind.ATTRIBUTES, text))
    return losses


def _time_counts(entity: Entity, original: Entry) -> bool:
    """Return whether an entity has to come back with its original's time.

    A folder's time moves whenever an entry comes or goes, and each such entry has a verdict of its
    own. So that time counts only while the folder holds the names that were recorded.
    """
    record = entity.step.member.record
    if record and record.kind == Kind.FOLDER:
        return record.sha256 == sha256_of_names(os.listdir(original.path))
    return True


def _differing_basics(restored: Attributes, wanted: Attributes, compares_time: bool) -> list[str]:
    """Return which of the mode, the time and the owner differ."""
    differing = []
    if restored.mode != wanted.mode:
        differing.append("mode")
    if compares_time and restored.modified_ns != wanted.modified_ns:
        differing.append("time")
    if (restored.owner, restored.group) != (wanted.owner, wanted.group):
        differing.append("owner")
    return differing


def _differing_extended(restored: Attributes, wanted: Attributes) -> list[str]:
    """Return a phrase for each extended attribute or ACL that differs."""
    names = sorted(restored.extended.keys() | wanted.extended.keys())
    return [
        f"attribute {name}"
        for name in names
        if restored.extended.get(name) != wanted.extended.get(name)
    ]
