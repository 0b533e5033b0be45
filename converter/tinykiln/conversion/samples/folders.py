"""A folder of images, sounds or logs: its files in order, and the classes that its layout gives."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.conversion.samples.dataset import GUESSED_FROM_FILE_NAMES
from tinykiln.conversion.samples.labels import NO_LABELS
from tinykiln.errors import InputError

#: A word that names a part of a data set, as in `training_set`, `seg_test` and `val2017`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])((train|test)(ing)?|val(id(ation)?)?|dev|eval(uation)?)(set|data|images)?(?![a-z])",
    re.IGNORECASE,
)
#: A class and then a take: `wave.1c0vqa3n` as Edge Impulse exports it, and `wave_2` or `wave2`.
_BEFORE_DOT = re.compile(r"([^\W\d][^.]*)\..+")
_BEFORE_NUMBER = re.compile(r"(.*[^\d ._(-])[ ._-]*\(?\d+\)?")
_GIVE_ONE_PART = "Give one of them with --data, and another with --eval-data if you like."

#: The names of the folders that lead to a file, from below the one that was given.
_Route = tuple[str, ...]


class FileClasses(NamedTuple):
    """The class of each file, if the files have classes."""

    labels: NDArray[np.int64] | None = None
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In order of name, without the hidden files that desktops and notebooks leave."""
    found = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in _visible_in_order(folders)
            if os.path.realpath(Path(parent, name)) not in visited
        ]
        paths = (Path(parent, name) for name in _visible_in_order(files))
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return found


def _visible_in_order(names: list[str]) -> list[str]:
    """Numbers are sorted by value, so that frame 9 of a recording comes before frame 10."""

    def with_padded_numbers(name: str) -> str:
        return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)

    visible = [name for name in sorted(names) if not name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=with_padded_numbers)


def subfolder_classes(
    folder: Path, name: str, paths: Sequence[Path], label_depth: str | None
) -> FileClasses:
    """`label_depth` is the user's choice of the level of subfolders that names the classes."""
    if label_depth is None:
        notes: tuple[str, ...] = ()
    elif label_depth.lower() == NO_LABELS:
        return FileClasses()
    elif re.fullmatch("[1-9]", label_depth):
        return _at_depth(folder, name, paths, int(label_depth))
    else:
        # The option may be meant for a table that is given beside this folder.
        notes = (f"--label-column {label_depth} does not apply to {name}",)
    found = top_folder_classes(
        folder,
        name,
        paths,
        f"Or say which level of subfolders names the classes: --label-column 1, 2 or {NO_LABELS}.",
    )
    return found._replace(notes=(*notes, *found.notes))


def top_folder_classes(folder: Path, name: str, paths: Sequence[Path], remedy: str) -> FileClasses:
    """The top subfolders are the classes, unless they may be parts of a data set or a wrapper."""
    routes = {_route(folder, path) for path in paths} - {()}
    if not routes:
        return FileClasses()
    tops = sorted({route[0] for route in routes})
    splits = [top for top in tops if _SPLIT_WORD.search(top)]
    nested = {route[:2] for route in routes if len(route) > 1}
    inner_names = Counter(inner for _, inner in nested)

    all_are_splits = len(splits) == len(tops) > 1
    a_split_has_subfolders = any(top in splits for top, _ in nested)
    subfolders_repeat = len(inner_names) > 1 and max(inner_names.values()) > 1
    only_wraps_subfolders = len(tops) == 1 and len(nested) > 1
    if all_are_splits or a_split_has_subfolders or subfolders_repeat or only_wraps_subfolders:
        raise InputError(
            f"the subfolders of {name} may be parts of a data set, not classes: "
            f"{', '.join(tops)[:200]}",
            hint=f"{_GIVE_ONE_PART} {remedy}",
        )
    return _at_depth(folder, name, paths, 1)


def sound_classes(
    folder: Path, name: str, paths: Sequence[Path], label_depth: str | None
) -> FileClasses:
    """Sounds are often named at will, so only Edge Impulse's form of name gives a class."""
    if label_depth is None and all(path.parent == folder for path in paths):
        return _shared_starts(name, paths, _BEFORE_DOT) or FileClasses()
    return subfolder_classes(folder, name, paths, label_depth)


def file_name_classes(name: str, paths: Sequence[Path]) -> FileClasses:
    """Each file is named for its class, which may be followed by what tells its takes apart."""
    names = [path.stem.strip() for path in paths]
    if len(set(names)) == 1:
        return FileClasses()
    if all(_SPLIT_WORD.search(each) for each in names):
        raise InputError(
            f"the files of {name} may be parts of a data set, not classes: "
            f"{', '.join(names)[:200]}",
            hint=f"{_GIVE_ONE_PART} Or add --label-column {NO_LABELS}.",
        )
    return (
        _shared_starts(name, paths, _BEFORE_DOT)
        or _shared_starts(name, paths, _BEFORE_NUMBER)
        or _numbered(names)
    )


def _shared_starts(name: str, paths: Sequence[Path], form: re.Pattern[str]) -> FileClasses | None:
    """The classes, if every file's name has the form, and some but not all of them start alike."""
    matches = [form.fullmatch(path.stem.strip()) for path in paths]
    starts = [match[1] for match in matches if match]
    if len(starts) < len(paths) or not 1 < len(set(starts)) < len(paths):
        return None
    found = _numbered(starts)
    note = f"the classes of {name} {GUESSED_FROM_FILE_NAMES}: {', '.join(found.classes)[:200]}"
    return found._replace(notes=(note,))


def _route(folder: Path, path: Path) -> _Route:
    return path.parent.relative_to(folder).parts


def _at_depth(folder: Path, name: str, paths: Sequence[Path], depth: int) -> FileClasses:
    names = []
    for path in paths:
        route = _route(folder, path)
        if len(route) < depth:
            raise InputError(
                f"{path} has no class, since it is not in a subfolder at level {depth}",
                hint="Move it into its class's subfolder or out of the folder, or add "
                f"--label-column {NO_LABELS}.",
            )
        names.append(route[depth - 1])
    if len(set(names)) == 1:
        note = f"{name} is read without labels, since '{names[0]}' is its only subfolder"
        return FileClasses(notes=(note,))
    return _numbered(names)


def _numbered(names: Sequence[str]) -> FileClasses:
    classes, labels = np.unique(names, return_inverse=True)
    return FileClasses(labels.astype(np.int64), tuple(classes.tolist()))
