"""Folds that several datasets share."""

from collections.abc import Callable, Sequence

from natsort import natsorted

from actrec.records import Fold, Recording


def hold_out(name: str, recordings: Sequence[Recording], is_test: Callable[[Recording], bool]) -> Fold:
    return Fold(
        name,
        train=tuple(recording.id for recording in recordings if not is_test(recording)),
        test=tuple(recording.id for recording in recordings if is_test(recording)),
    )


def group_names(recordings: Sequence[Recording]) -> list[str]:
    return natsorted({recording.group for recording in recordings if recording.group is not None})


def leave_one_group_out(recordings: Sequence[Recording]) -> list[Fold]:
    def without(group: str) -> Fold:
        return hold_out(group, recordings, lambda recording: recording.group == group)

    return [without(group) for group in group_names(recordings)]
