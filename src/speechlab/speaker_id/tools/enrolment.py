"""Enrolling or removing a speaker, with the result saved as a new checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from speechlab.errors import require

if TYPE_CHECKING:  # so that `require_new_path` can fail before torch is imported
    from speechlab.audio.io import Audio
    from speechlab.speaker_id.predictor import Identifier


def require_new_path(path: Path, parameter_name: str = "output_path") -> None:
    """Raise `SpeechlabError`, naming `parameter_name`, if `path` exists."""
    require(
        not path.expanduser().exists(),
        f"{path} exists already. {parameter_name} must name a new file.",
    )


def enroll_and_save(
    identifier: "Identifier",
    speaker: str,
    recordings: "Audio | Sequence[Audio]",
    output_path: Path,
    replace: bool = False,
) -> Literal["added", "replaced", "updated"]:
    """Apply `Identifier.enroll`, save to the new file `output_path`, and return the change."""
    require_new_path(output_path)
    speaker_count = len(identifier.speakers)
    identifier.enroll(speaker, recordings, replace=replace)
    identifier.save(output_path)
    if len(identifier.speakers) > speaker_count:
        return "added"
    return "replaced" if replace else "updated"


def remove_and_save(identifier: "Identifier", speaker: str, output_path: Path) -> None:
    """Apply `Identifier.remove`, and save to the new file `output_path`."""
    require_new_path(output_path)
    identifier.remove(speaker)
    identifier.save(output_path)
