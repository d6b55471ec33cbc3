"""pprof's messages, described at run time. Generated code would need protoc, and fits few protobuf versions."""

from __future__ import annotations

import functools
from typing import Any

from dotnet_bpf.model import FrameKind

# Each field is `[*]TYPE NAME NUMBER`, where a star means repeated. Fields that we neither write nor read are left out.
_MESSAGES = {
    "Profile": """*ValueType sample_type 1, *Sample sample 2, *Mapping mapping 3, *Location location 4,
        *Function function 5, *bytes string_table 6, int64 time_nanos 9, int64 duration_nanos 10,
        ValueType period_type 11, int64 period 12, *int64 comment 13, int64 default_sample_type 14""",
    "ValueType": "int64 type 1, int64 unit 2",
    "Sample": "*uint64 location_id 1, *int64 value 2, *Label label 3",
    "Label": "int64 key 1, int64 str 2, int64 num 3, int64 num_unit 4",
    "Mapping": """uint64 id 1, int64 filename 5, bool has_functions 7, bool has_filenames 8, bool has_line_numbers 9,
        bool has_inline_frames 10""",
    "Location": "uint64 id 1, uint64 mapping_id 2, uint64 address 3, *Line line 4",
    "Line": "uint64 function_id 1, int64 line 2",
    "Function": "uint64 id 1, int64 name 2, int64 system_name 3, int64 filename 4",
}

# pprof has no field for a frame's kind, so it follows the module in the mapping's name. Native code has the bare path.
MAPPING_TAGS = {
    FrameKind.JIT: "[jit]",
    FrameKind.READY_TO_RUN: "[r2r]",
    FrameKind.STUB: "[stub]",
    FrameKind.KERNEL: "[kernel.kallsyms]",
    FrameKind.UNKNOWN: "[unknown]",
    FrameKind.ACTIVITY: "[activity]",
    FrameKind.LABEL: "[label]",
}

# The key of each field of Labels, and its unit if it is a number.
LABEL_KEYS = {
    "pid": ("pid", ""),
    "process": ("process", None),
    "tid": ("tid", ""),
    "thread": ("thread", None),
    "state": ("state", None),
    "route": ("route", None),
    "holder": ("holder", None),
    "time_ms": ("time", "milliseconds"),
}
EVENT_MARK = " | "  # in a file of several events, between a comment's sample type and its text
# What frames tell beyond the format's fields is in comments, as JSON. pprof prints none that starts with "#".
OWN_ASSEMBLIES_NOTE, CLOSURES_NOTE = "# own assemblies: ", "# closures: "


@functools.cache
def profile_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", package="perftools.profiles", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for spelling, name, number in map(str.split, fields.split(",")):
            label = field_class.LABEL_REPEATED if spelling.startswith("*") else field_class.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if (kind := spelling.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = field_class.TYPE_MESSAGE, f".{file.package}.{kind}"
            else:
                field.type = field_class.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])[f"{file.package}.Profile"]
