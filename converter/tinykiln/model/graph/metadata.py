"""Adds an entry to the metadata of a `.tflite` file, and keeps all else that the file holds.

A flatbuffer's offsets point only forwards. So a new root table can go ahead of the old bytes, and
point into them for everything but its lists of buffers and of metadata.
"""

import flatbuffers
import tflite

from tinykiln.errors import InputError
from tinykiln.model.graph import schema
from tinykiln.model.graph.writer import ALIGNMENT, OFFSET_BYTES, list_of_tables

#: The slots of the schema's `Model` table. Each but the first, its version, holds an offset.
_SLOTS = 8
_BUFFERS = 4
_METADATA = 6


def with_metadata(source: bytes, name: str, content: bytes) -> bytes:
    """`source` must be a model that has been parsed. An entry of the same name is replaced."""
    old = tflite.Model.GetRootAs(source)
    buffers = [old.Buffers(index) for index in range(old.BuffersLength())]
    if any(buffer.Offset() > 1 for buffer in buffers):
        raise InputError(
            "nothing can be recorded in a model that keeps its weights outside its flatbuffer",
            hint="Give the same options to each command.",
        )
    builder = flatbuffers.Builder(len(source) + len(content) + 1024)
    builder.Prep(ALIGNMENT, len(source))
    # A builder counts from the end, and a vector starts with its length.
    old_start = builder.CreateByteVector(source) - OFFSET_BYTES

    builder.Prep(ALIGNMENT, len(content))
    data = builder.CreateByteVector(content)
    tflite.BufferStart(builder)
    tflite.BufferAddData(builder, data)
    new_buffer = tflite.BufferEnd(builder)

    title = builder.CreateString(name)
    tflite.MetadataStart(builder)
    tflite.MetadataAddName(builder, title)
    tflite.MetadataAddBuffer(builder, len(buffers))
    new_entry = tflite.MetadataEnd(builder)

    entries = (old.Metadata(index) for index in range(old.MetadataLength()))
    kept = [old_start - each._tab.Pos for each in entries if each.Name() != name.encode()]
    fields = {}
    for slot in range(1, _SLOTS):
        if place := old._tab.Offset(OFFSET_BYTES + 2 * slot):
            fields[slot] = old_start - old._tab.Indirect(old._tab.Pos + place)
    old_buffers = [old_start - each._tab.Pos for each in buffers]
    fields[_BUFFERS] = list_of_tables(builder, [*old_buffers, new_buffer])
    fields[_METADATA] = list_of_tables(builder, [*kept, new_entry])

    builder.StartObject(_SLOTS)
    tflite.ModelAddVersion(builder, old.Version())
    for slot, offset in fields.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.Finish(builder.EndObject(), schema.IDENTIFIER)
    return bytes(builder.Output())
