"""Finds PlatformIO's manifest of a board, and installs the platform that has it if need be."""

import difflib
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from tinykiln import progress
from tinykiln.errors import InputError, ToolError
from tinykiln.targets.ports.arduino import PLATFORMIO_ID
from tinykiln.targets.suggestions import POPULAR_PLATFORMS
from tinykiln.tools import platformio

_log = logging.getLogger(__name__)

_NEAREST_SHOWN = 5
#: How alike two ids must be to be offered, and for one to be taken as a slip in typing the other.
_LIKENESS = 0.6
_SLIP_LIKENESS = 0.8
_SYMLINK = "symlink://"


class _Support(Struct):
    name: str = ""


class _BuildFacts(Struct):
    mcu: str = ""
    #: Only the manifests of Arm chips have this.
    cpu: str = ""
    f_cpu: str | int = ""
    #: The folder of the framework's `cores`, and not a kind of CPU.
    core: str | None = None
    bsp: _Support = field(default_factory=_Support)
    hwids: list[tuple[str, str]] = []
    extra_flags: str | list[str] = ""


class _UploadFacts(Struct):
    maximum_size: int = 0
    maximum_ram_size: int = 0
    protocol: str = ""
    use_1200bps_touch: bool = False


class BoardFacts(Struct):
    """The keys that we read of a board's manifest."""

    name: str = ""
    frameworks: list[str] = []
    build: _BuildFacts = field(default_factory=_BuildFacts)
    upload: _UploadFacts = field(default_factory=_UploadFacts)


class _PlatformFacts(Struct):
    name: str
    version: str = ""


class _LinkSpec(Struct):
    uri: str


class _PlatformLink(Struct):
    """The file by which PlatformIO notes a platform that was installed with `symlink://`."""

    cwd: str
    spec: _LinkSpec


class _ListedBoard(Struct):
    id: str
    platform: str | None = None


class InstalledPlatform(NamedTuple):
    name: str
    version: tuple[int, ...]
    folder: Path


@dataclass(frozen=True)
class Manifest:
    """A board's file in an installed platform."""

    path: Path
    platform: InstalledPlatform

    @property
    def id(self) -> str:
        return self.path.stem

    def read(self) -> BoardFacts:
        try:
            # Some manifests quote their numbers.
            return msgspec.json.decode(self.path.read_bytes(), type=BoardFacts, strict=False)
        except (OSError, msgspec.DecodeError) as error:
            raise ToolError(
                f"cannot read PlatformIO's manifest {self.path}", evidence=[str(error)]
            ) from error


def find_manifest(board_id: str) -> Manifest:
    """Starts PlatformIO only for a board that no installed platform has."""
    if not re.search(PLATFORMIO_ID, board_id):
        raise InputError(
            f"{board_id!r} is not the id of a PlatformIO board",
            hint="Write one such as pio:esp32dev. `pio boards` lists them.",
        )
    platformio.location()
    if manifest := installed_manifest(board_id):
        return manifest

    platform = POPULAR_PLATFORMS.get(board_id.lower()) or _platform_in_registry(board_id)
    if all(platform != each.name for each in _platforms()):
        _install(platform, board_id)
    if manifest := installed_manifest(board_id):
        return manifest
    raise ToolError(
        f"the installed version of PlatformIO's platform {platform} has no board {board_id}",
        hint=f"Run: pio pkg update --global --platform {platform}",
    )


def installed_manifest(board_id: str) -> Manifest | None:
    """Ids are matched in either case, though one that is spelled exactly comes first."""
    matches = [each for each in _manifests() if each.id.lower() == board_id.lower()]
    return min(matches, key=lambda each: each.id != board_id, default=None)


def _manifests() -> Iterator[Manifest]:
    for platform in _platforms():
        for path in sorted(platform.folder.glob("boards/*.json")):
            yield Manifest(path, platform)


def _platforms() -> list[InstalledPlatform]:
    """The latest version of each, which is the one that PlatformIO takes for its bare name."""
    found = []
    for entry in sorted(platformio.folder_of("platforms").glob("*")):
        try:
            folder = _linked_folder(entry) if entry.suffix == ".pio-link" else entry
            text = (folder / "platform.json").read_bytes()
            facts = msgspec.json.decode(text, type=_PlatformFacts)
        except (OSError, msgspec.DecodeError):
            # PlatformIO too passes over whatever is not a platform.
            continue
        if re.search(PLATFORMIO_ID, facts.name):
            version = tuple(map(int, re.findall(r"\d+", facts.version)[:3]))
            found.append(InstalledPlatform(facts.name, version, folder))
    return list({platform.name: platform for platform in sorted(found)}.values())


def _linked_folder(file: Path) -> Path:
    link = msgspec.json.decode(file.read_bytes(), type=_PlatformLink)
    return Path(link.cwd, link.spec.uri.removeprefix(_SYMLINK))


def _install(platform: str, board_id: str) -> None:
    message = f"cannot download PlatformIO's platform {platform}, which pio:{board_id} needs"
    try:
        with progress.task(f"Downloading {platform}"):
            # With the owner named, a stranger's platform of the same name cannot be taken.
            package = f"--platform=platformio/{platform}"
            platformio.run("pkg", "install", "--global", "--skip-dependencies", package, failure="")
    except platformio.PlatformIoError as error:
        raise ToolError(message, evidence=error.evidence, hint=platformio.DOWNLOAD_HINT) from error


def _platform_in_registry(board_id: str) -> str:
    failure = "cannot list PlatformIO's boards"
    _log.info(
        "No installed platform has the board %s, so PlatformIO is asking its registry. %s",
        board_id,
        platformio.OFFLINE_NOTE,
    )
    with progress.task("Asking PlatformIO for its boards"):
        output = platformio.run("boards", "--json-output", failure=failure)
    try:
        # Warnings may come before the list, which is one line.
        last_line = output.strip().rpartition("\n")[2]
        listed = msgspec.json.decode(last_line, type=list[_ListedBoard])
    except msgspec.DecodeError as error:
        raise platformio.PlatformIoError(failure, output) from error
    for board in listed:
        if board.id.lower() == board_id.lower() and board.platform:
            return board.platform

    # PlatformIO does not say that it was offline, but it then lists only what is installed.
    installed = {platform.name for platform in _platforms()}
    was_offline = all(board.platform in installed for board in listed)
    raise _unknown(board_id, [board.id for board in listed], was_offline)


def _unknown(board_id: str, ids: Collection[str], was_offline: bool) -> InputError | ToolError:
    """Offline, an id is taken to be wrong only if it is very like one of an installed platform."""
    nearest = _nearest(board_id, {*ids, *POPULAR_PLATFORMS}, _LIKENESS)
    names = ", ".join(f"pio:{each}" for each in nearest)
    advice = f"The nearest are {names}." if nearest else "`pio boards` lists them all."
    if not was_offline:
        return InputError(f"PlatformIO has no board {board_id!r}", hint=advice)

    message = f"no installed platform of PlatformIO's has the board {board_id!r}"
    if _nearest(board_id, ids, _SLIP_LIKENESS):
        return InputError(message, evidence=["its registry is out of reach"], hint=advice)
    return ToolError(
        f"{message}, and it cannot reach its registry to download one",
        hint=f"{platformio.DOWNLOAD_HINT} Or the id may be wrong. {advice}",
    )


def _nearest(board_id: str, ids: Collection[str], likeness: float) -> list[str]:
    """Likely slips come first, then the ids that have this one in them, and then the rest."""
    spelled = {each.lower(): each for each in sorted(ids)}
    wanted = board_id.lower()
    found = difflib.get_close_matches(wanted, spelled, _NEAREST_SHOWN, _SLIP_LIKENESS)
    found += sorted((each for each in spelled if wanted in each), key=len)
    found += difflib.get_close_matches(wanted, spelled, _NEAREST_SHOWN, likeness)
    return [spelled[each] for each in dict.fromkeys(found)][:_NEAREST_SHOWN]
