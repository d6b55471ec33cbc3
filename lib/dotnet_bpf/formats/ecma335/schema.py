"""The columns of the ECMA-335 metadata tables, and of the first two of a portable PDB."""

from __future__ import annotations

from enum import Enum, IntEnum
from typing import NamedTuple


class Table(IntEnum):
    """A token is `table << 24 | row`, and rows count from 1."""

    MODULE = 0
    TYPE_REF = 1
    TYPE_DEF = 2
    FIELD_PTR = 3
    FIELD = 4
    METHOD_PTR = 5
    METHOD_DEF = 6
    PARAM_PTR = 7
    PARAM = 8
    INTERFACE_IMPL = 9
    MEMBER_REF = 10
    CONSTANT = 11
    CUSTOM_ATTRIBUTE = 12
    FIELD_MARSHAL = 13
    DECL_SECURITY = 14
    CLASS_LAYOUT = 15
    FIELD_LAYOUT = 16
    STAND_ALONE_SIG = 17
    EVENT_MAP = 18
    EVENT_PTR = 19
    EVENT = 20
    PROPERTY_MAP = 21
    PROPERTY_PTR = 22
    PROPERTY = 23
    METHOD_SEMANTICS = 24
    METHOD_IMPL = 25
    MODULE_REF = 26
    TYPE_SPEC = 27
    IMPL_MAP = 28
    FIELD_RVA = 29
    ENC_LOG = 30
    ENC_MAP = 31
    ASSEMBLY = 32
    ASSEMBLY_PROCESSOR = 33
    ASSEMBLY_OS = 34
    ASSEMBLY_REF = 35
    ASSEMBLY_REF_PROCESSOR = 36
    ASSEMBLY_REF_OS = 37
    FILE = 38
    EXPORTED_TYPE = 39
    MANIFEST_RESOURCE = 40
    NESTED_CLASS = 41
    GENERIC_PARAM = 42
    METHOD_SPEC = 43
    GENERIC_PARAM_CONSTRAINT = 44
    DOCUMENT = 48
    METHOD_DEBUG_INFORMATION = 49


class Heap(Enum):
    """A column that points into a heap. The value is the header's flag for 4-byte indexes."""

    STRING = 1
    GUID = 2
    BLOB = 4


class Coded(NamedTuple):
    """A column that holds a row of one of several tables, chosen by its low bits."""

    bits: int
    tables: tuple[int, ...]

    def token(self, value: int) -> int:
        tag = value & ((1 << self.bits) - 1)
        return self.tables[tag] << 24 | value >> self.bits & 0xFFFFFF if tag < len(self.tables) else 0


TYPE_DEF_OR_REF = Coded(2, (2, 1, 27))
_SCOPE = Coded(2, (0, 26, 35, 1))
_MEMBER_PARENT = Coded(3, (2, 1, 26, 6, 27))
_HAS_CONSTANT = Coded(2, (4, 8, 23))
_HAS_ATTRIBUTE = Coded(5, (6, 4, 1, 2, 8, 9, 10, 0, 14, 23, 20, 17, 26, 27, 32, 35, 38, 39, 40, 42, 44, 43))
_ATTRIBUTE_TYPE = Coded(3, (0, 0, 6, 10))
_HAS_MARSHAL = Coded(1, (4, 8))
_HAS_SECURITY = Coded(2, (2, 6, 32))
_HAS_SEMANTICS = Coded(1, (20, 23))
_METHOD = Coded(1, (6, 10))
_FORWARDED = Coded(1, (4, 6))
_IMPLEMENTATION = Coded(2, (38, 35, 39))
_TYPE_OR_METHOD = Coded(1, (2, 6))

_U16, _U32 = "H", "I"
_STRING, _GUID, _BLOB = Heap.STRING, Heap.GUID, Heap.BLOB

Column = str | Heap | Table | Coded

COLUMNS: dict[Table, tuple[Column, ...]] = {
    Table.MODULE: (_U16, _STRING, _GUID, _GUID, _GUID),  # generation, name, MVID
    Table.TYPE_REF: (_SCOPE, _STRING, _STRING),  # scope, name, namespace
    # flags, name, namespace, base type, first field, first method
    Table.TYPE_DEF: (_U32, _STRING, _STRING, TYPE_DEF_OR_REF, Table.FIELD, Table.METHOD_DEF),
    Table.FIELD_PTR: (Table.FIELD,),
    Table.FIELD: (_U16, _STRING, _BLOB),  # flags, name, signature
    Table.METHOD_PTR: (Table.METHOD_DEF,),
    # RVA of the IL, implementation flags, flags, name, signature, first parameter
    Table.METHOD_DEF: (_U32, _U16, _U16, _STRING, _BLOB, Table.PARAM),
    Table.PARAM_PTR: (Table.PARAM,),
    Table.PARAM: (_U16, _U16, _STRING),  # flags, position, name
    Table.INTERFACE_IMPL: (Table.TYPE_DEF, TYPE_DEF_OR_REF),
    Table.MEMBER_REF: (_MEMBER_PARENT, _STRING, _BLOB),  # parent, name, signature
    Table.CONSTANT: (_U16, _HAS_CONSTANT, _BLOB),  # element type, parent, value
    Table.CUSTOM_ATTRIBUTE: (_HAS_ATTRIBUTE, _ATTRIBUTE_TYPE, _BLOB),  # parent, constructor, value
    Table.FIELD_MARSHAL: (_HAS_MARSHAL, _BLOB),
    Table.DECL_SECURITY: (_U16, _HAS_SECURITY, _BLOB),
    Table.CLASS_LAYOUT: (_U16, _U32, Table.TYPE_DEF),  # packing, size, type
    Table.FIELD_LAYOUT: (_U32, Table.FIELD),  # offset, field
    Table.STAND_ALONE_SIG: (_BLOB,),
    Table.EVENT_MAP: (Table.TYPE_DEF, Table.EVENT),
    Table.EVENT_PTR: (Table.EVENT,),
    Table.EVENT: (_U16, _STRING, TYPE_DEF_OR_REF),
    Table.PROPERTY_MAP: (Table.TYPE_DEF, Table.PROPERTY),
    Table.PROPERTY_PTR: (Table.PROPERTY,),
    Table.PROPERTY: (_U16, _STRING, _BLOB),
    Table.METHOD_SEMANTICS: (_U16, Table.METHOD_DEF, _HAS_SEMANTICS),
    Table.METHOD_IMPL: (Table.TYPE_DEF, _METHOD, _METHOD),  # type, body, declaration
    Table.MODULE_REF: (_STRING,),
    Table.TYPE_SPEC: (_BLOB,),
    Table.IMPL_MAP: (_U16, _FORWARDED, _STRING, Table.MODULE_REF),
    Table.FIELD_RVA: (_U32, Table.FIELD),
    Table.ENC_LOG: (_U32, _U32),
    Table.ENC_MAP: (_U32,),
    Table.ASSEMBLY: (_U32, _U16, _U16, _U16, _U16, _U32, _BLOB, _STRING, _STRING),  # ..., name, culture
    Table.ASSEMBLY_PROCESSOR: (_U32,),
    Table.ASSEMBLY_OS: (_U32, _U32, _U32),
    Table.ASSEMBLY_REF: (_U16, _U16, _U16, _U16, _U32, _BLOB, _STRING, _STRING, _BLOB),  # ..., name, culture, hash
    Table.ASSEMBLY_REF_PROCESSOR: (_U32, Table.ASSEMBLY_REF),
    Table.ASSEMBLY_REF_OS: (_U32, _U32, _U32, Table.ASSEMBLY_REF),
    Table.FILE: (_U32, _STRING, _BLOB),
    Table.EXPORTED_TYPE: (_U32, _U32, _STRING, _STRING, _IMPLEMENTATION),  # flags, hint, name, namespace, where
    Table.MANIFEST_RESOURCE: (_U32, _U32, _STRING, _IMPLEMENTATION),
    Table.NESTED_CLASS: (Table.TYPE_DEF, Table.TYPE_DEF),  # nested, enclosing
    Table.GENERIC_PARAM: (_U16, _U16, _TYPE_OR_METHOD, _STRING),  # position, flags, owner, name
    Table.METHOD_SPEC: (_METHOD, _BLOB),  # method, instantiation
    Table.GENERIC_PARAM_CONSTRAINT: (Table.GENERIC_PARAM, TYPE_DEF_OR_REF),
    Table.DOCUMENT: (_BLOB, _GUID, _BLOB, _GUID),  # name, hash algorithm, hash, language
    Table.METHOD_DEBUG_INFORMATION: (Table.DOCUMENT, _BLOB),  # document, sequence points
}
