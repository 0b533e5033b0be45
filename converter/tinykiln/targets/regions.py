"""Reading the regions of memory from a board file's tables.

`[[memory]]` lists regions of any kind. `[flash]`, `[external_flash]` and `[ram]` are short for the
first region of each of those kinds, and `ram.banks` for all the other regions of RAM.
"""

from typing import Any

import msgspec

from tinykiln.targets.memory import AnyMemory
from tinykiln.targets.sizes import Size, parse_size
from tinykiln.targets.tables import Tables, explain, merged

_SHORT_FORMS = ("flash", "external_flash", "ram")


def take_regions(tables: Tables, inherited: list[Tables]) -> list[Tables]:
    """Removes the keys about memory from `tables`, and applies them to the `inherited` regions."""
    regions = list(inherited)
    for kind in _SHORT_FORMS:
        if kind in tables:
            regions = _with_short_form(regions, kind, tables.pop(kind))

    # A region replaces the keys of an inherited one of the same name. Any other is added.
    inherited_names = {region["name"] for region in inherited if "name" in region}
    for region in _list_of_tables(tables.pop("memory", []), "memory"):
        name = region.get("name")
        places = [index for index, each in enumerate(regions) if each.get("name") == name]
        if isinstance(name, str) and name in inherited_names and places:
            regions[places[0]] = merged(regions[places[0]], region)
            inherited_names.remove(name)
        else:
            regions.append(region)
    return regions


def convert_regions(regions: list[Tables]) -> tuple[AnyMemory, ...]:
    """Raises ValueError, which names the region at fault."""
    memories = []
    for index, region in enumerate(regions):
        try:
            memories.append(msgspec.convert(region, AnyMemory, dec_hook=_size))
        except msgspec.ValidationError as error:
            kind = region.get("kind")
            if kind in _SHORT_FORMS and first_of_kind(regions, kind) == index:
                table = kind
            else:
                table = f'memory."{region.get("name", index + 1)}"'
            raise ValueError(explain(error, AnyMemory, within=table)) from error
    return tuple(memories)


def first_of_kind(regions: list[Tables], kind: str) -> int | None:
    """The index of the first region of a kind, if there is one."""
    for index, region in enumerate(regions):
        if region.get("kind") == kind:
            return index
    return None


def _with_short_form(regions: list[Tables], kind: str, value: Any) -> list[Tables]:
    table = dict(value) if isinstance(value, dict) else {"size": value}
    if table.setdefault("kind", kind) != kind:
        raise ValueError(f"the kind of [{kind}] cannot be {table['kind']!r}")
    banks = table.pop("banks", None) if kind == "ram" else None

    regions = list(regions)
    first = first_of_kind(regions, kind)
    if first is None:
        first = len(regions)
        regions.append(table)
    else:
        regions[first] = merged(regions[first], table)

    if banks is not None:
        later = [region for region in regions[first + 1 :] if region.get("kind") != kind]
        regions = regions[: first + 1] + later
        regions += [bank | {"kind": kind} for bank in _list_of_tables(banks, "ram.banks")]
    return regions


def _list_of_tables(value: Any, key: str) -> list[Tables]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"`{key}` must be a list of tables, each headed [[{key}]]")
    return value


def _size(wanted: type, value: Any) -> Size:
    return Size(parse_size(value))
