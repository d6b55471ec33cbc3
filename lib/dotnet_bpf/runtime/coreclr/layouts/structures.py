"""CoreCLR's structures, with the offsets of .NET 10 on x86-64. versions.py has how the other releases differ.

Each cites the file under src/coreclr in dotnet/runtime that defines it. A member with a name in quotes is also in the
runtime's own descriptor, which then overrides it: as `Member`, `Structure.Member`, or `OldName|NewName`.
"""

from __future__ import annotations

from enum import Flag, auto
from typing import NamedTuple

from dotnet_bpf.process.memory import Member
from dotnet_bpf.runtime.coreclr.layouts.gc import (
    CardTableInfo,
    DynamicData,
    FinalizerQueue,
    GcDacVars,
    GcHeapInterface,
    GcRecord,
    Generation,
    HandleTable,
    HeapSegment,
    RegionFreeList,
)
from dotnet_bpf.runtime.coreclr.layouts.members import u8, u16, u32, word

WORD = 8


class Feature(Flag):
    """What a layout is known to be right for. The code heaps always are."""

    NONE = 0
    NAMES = auto()  # of methods and types
    TIERS = auto()
    MODULES = auto()  # the loader's list, and each module's types
    FIELDS = auto()  # of objects and statics
    THREADS = auto()  # their ids and names
    # No contract covers the rest, so they take a table.
    OBJECTS = auto()  # all of the above, with the GC, IL maps, the record of inlining, and the libraries' structures
    LOCKS = auto()  # what each thread waits for
    ALL = NAMES | TIERS | MODULES | FIELDS | THREADS | OBJECTS | LOCKS


class DacTable(NamedTuple):
    """inc/dacvars.h: the addresses of the variables that the runtime lists for debuggers."""

    is_relative: bool = False  # it holds 32-bit offsets into the library
    length: int = 160  # that is searched. Slots move between patches, so most variables are known by their shape
    first_slots: int = 48  # among which the domain, the thread store and the GC are
    code_ranges_slot: int = 0
    jit_helpers_slot: int = 6
    dynamic_jit_helpers_slot: int = 7


class Object(NamedTuple):
    """vm/object.h and vm/syncblk.h."""

    header: Member = u32(-4)
    gc_bits: int = 7  # of the first word, which is otherwise the MethodTable
    first_field: int = 8
    overhead: int = 16  # the header and the first word
    has_index_or_hash: int = 1 << 27  # in the header, as are the rest
    has_hash: int = 1 << 26
    index_bits: int = (1 << 26) - 1
    thin_lock_bits: int = (1 << 22) - 1


class String(NamedTuple):
    """vm/object.h."""

    length: Member = u32(8, "m_StringLength")
    text: Member = u16(12, "m_FirstChar")


class Array(NamedTuple):
    """vm/object.h."""

    length: Member = u32(8, "m_NumComponents")
    elements: Member = word(16)
    vector_base_size: int = 24  # each dimension of any other array adds a word


class MethodTable(NamedTuple):
    """vm/methodtable.h."""

    flags: Member = u32(0, "MTFlags")
    base_size: Member = u32(4, "BaseSize")
    flags2: Member = u32(8, "MTFlags2")
    virtuals: Member = u16(12, "NumVirtuals")
    parent: Member = word(16, "ParentMethodTable")
    module: Member = word(24, "Module")
    auxiliary_data: Member = word(32, "AuxiliaryData")
    class_or_canonical: Member = word(40, "EEClassOrCanonMT")
    per_instantiation: Member = word(48, "PerInstInfo")  # an array's element type is here too
    row_shift: int = 8  # of the TypeDef row, in flags2
    module_override_flag: int = 0  # in flags2: `module` is the loader module, and an optional slot has the defining one
    canonical_bits: int = 3  # in class_or_canonical
    # In the auxiliary data. Without it, `module` is that.
    loader_module: Member | None = word(8, "MethodTableAuxiliaryData.LoaderModule")
    has_components: int = 1 << 31  # in flags, as are the rest
    component_size_bits: int = 0xFFFF
    has_references: int = 1 << 24
    generic_bits: int = 0x30
    category_bits: int = 0xC0000
    value_type: int = 0x40000
    array: int = 0x80000
    vector: int = 0x20000
    passed_in_registers: int = 0x800


class GenericsDictInfo(NamedTuple):
    """vm/methodtable.h. It ends where the dictionaries begin."""

    size: int = 8
    dictionaries: Member = u16(4, "NumDicts")
    arguments: Member = u16(6, "NumTypeArgs")


class GcDesc(NamedTuple):
    """gc/gcdesc.h. It lies below a MethodTable: the number of series, and below that the series."""

    series: Member = Member(-8, "q")
    series_size: int = 16
    length_less_base_size: Member = Member(0, "q")  # in a series, as is the next
    start: Member = word(8)
    # An array of structs has a negative number. Below it are the first offset, and then the runs of an element.
    first_offset: Member = word(-16)
    run_size: int = 8
    run_references: Member = u32(0)
    run_skip: Member = u32(4)


class Statics(NamedTuple):
    """vm/methodtable.h (DynamicStaticsInfo, below the auxiliary data), or vm/appdomain.hpp (DomainLocalModule)."""

    references: Member = word(-24)
    primitives: Member = word(-16)
    method_table: Member = word(-8)
    flag_bits: int = 1  # of the two bases
    in_module: Member | None = None  # up to .NET 8: the module's block, which holds the primitives
    references_in_block: Member = word(0x20)
    dynamic_bits: int = 6  # in a MethodTable's flags: its statics are not in that block


class EEClass(NamedTuple):
    """vm/class.h."""

    optional_fields: Member = word(8)
    method_table: Member = word(16, "MethodTable")  # the canonical one
    fields: Member = word(24, "FieldDescList")
    register_count: Member = u32(16)  # in the optional fields, as is the next
    register_classes: Member = u16(20)  # a byte for each
    base_size_padding: Member | None = None  # where there are no such classes: what a boxed struct has too much


class FieldDesc(NamedTuple):
    """vm/field.h."""

    size: int = 16
    row_and_flags: Member = u32(8, "DWord1")
    offset_and_type: Member = u32(12, "DWord2")
    row_bits: int = (1 << 17) - 1  # up to .NET 7 a hash of the name follows these
    is_static: int = 1 << 24
    is_thread_static_or_mapped: int = 3 << 25
    type_shift: int = 27


class ParamTypeDesc(NamedTuple):
    """vm/typedesc.h: a pointer type or the like, which has no MethodTable."""

    handle_flag: int = 2
    element_type: Member = u8(0, "TypeDesc.TypeAndFlags")
    argument: Member = word(16, "TypeArg")


class MethodDesc(NamedTuple):
    """vm/method.hpp."""

    low_token: Member = u16(0, "Flags3AndTokenRemainder")
    chunk_index: Member = u8(2, "ChunkIndex")
    flags: Member = u16(6, "Flags")
    code_data: Member | None = word(8, "CodeData")
    token_bits: int = 12  # of the row, those that are here and not in the chunk
    tiering_flags: Member = u32(0)
    is_tiered: int = 1 << 15
    kind_bits: int = 7
    dynamic_kind: int = 7
    # With runtime-async, a method that returns a task has two MethodDescs. Each ends in a record, after its slots.
    has_async_data: int = 0x40
    size: int = 16
    instantiated_kind: int = 5
    instantiated_size: int = 40
    slot_sizes: tuple[tuple[int, int], ...] = ((0x08, 8), (0x10, 16), (0x20, 8))  # by their flags
    async_signature: Member = word(8, "AsyncMethodData.Signature")  # only the variant that async methods call has one


class MethodDescChunk(NamedTuple):
    """vm/method.hpp. Its methods follow it."""

    size: int = 24
    method_table: Member = word(0, "MethodTable")
    high_token: Member = u16(18, "FlagsAndTokenRange")


class InstantiatedMethodDesc(NamedTuple):
    """vm/method.hpp."""

    arguments: Member = word(24, "PerInstInfo")
    arity: Member = u16(34, "NumGenericArgs")


class StoredSigMethodDesc(NamedTuple):
    """vm/method.hpp."""

    signature: Member = word(16, "Sig")
    signature_size: Member = u32(24, "cSig")


class DynamicMethodDesc(NamedTuple):
    """vm/method.hpp, and vm/dynamicmethod.h for its LCGMethodResolver."""

    name: Member = word(32, "MethodName")
    resolver: Member = word(40)
    method_in_resolver: Member = word(8)
    handle_in_resolver: Member = word(24)


class Module(NamedTuple):
    """vm/ceeload.h."""

    most_words: int = 192
    to_loader_allocator: tuple[int, ...] = (176,)  # the pointers that lead there
    from_list_element: tuple[int, ...] = (0, 16)  # the pointers that lead here from the domain's list of assemblies
    name: Member = word(192)  # into its metadata. The descriptor has the path, which follows it
    pe_assembly: Member = word(216, "PEAssembly")
    type_map: Member = word(0x1A0, "TypeDefToMethodTableMap")
    instantiations: Member = word(0x258, "AvailableTypeParams")
    inlining: Member = word(0x330)


class ModuleLookupMap(NamedTuple):
    """vm/ceeload.h."""

    entries: Member = word(8, "TableData")
    length: Member = u32(16, "Count")
    flag_bits: int = 7


class ArrayList(NamedTuple):
    """inc/arraylist.h: a count, and a chain of blocks."""

    length: Member = u32(0, "ArrayListBase.Count")
    first_block: int = 8
    first_block_slots: int = 5
    next_block: Member = word(0, "ArrayListBlock.Next")  # in a block, as are the rest
    slots: Member = u32(8, "ArrayListBlock.Size")
    elements: Member = word(16, "ArrayListBlock.ArrayStart")


class TypeHashTable(NamedTuple):
    """vm/dacenumerablehash.h."""

    module: Member = word(0)
    buckets: Member = word(16, "EETypeHashTable.Buckets")
    bucket_count: Member | None = None  # without it, the first of the words before the buckets is that
    entry_count: Member = u32(24, "EETypeHashTable.Count")
    words_before_buckets: int = 3
    handle: Member = word(0, "EETypeHashTable.VolatileEntryValue")  # in an entry, as is the next
    next: Member = word(8, "EETypeHashTable.VolatileEntryNextEntry")
    flag_bits: int = 7


class SymbolStream(NamedTuple):
    """inc/stgpool.h (CGrowableStream)."""

    buffer: Member = word(8)
    capacity: Member = u32(16)
    length: Member = u32(24)


class EmittedMetadata(NamedTuple):
    """md/inc/metamodelrw.h and inc/stgpool.h: the metadata of an AssemblyBuilder's module, in growing pools."""

    importer: Member = word(24)  # in the PEAssembly
    database: Member = word(16)  # in the importer
    row_counts: int = 0x20  # in the database, as are those up to the next comment
    table_count: int = 45
    table_definitions: int = 0xE0
    table_pools: int = 0x558
    table_pool_size: int = 0x50
    string_pool: int = 0x14D0
    blob_pool: int = 0x1550
    guid_pool: int = 0x1640
    definition_size: int = 16  # of a table's definition, which has the next three
    columns: Member = word(0)
    column_count: Member = u8(8)
    row_size: Member = u16(10)
    first_segment: int = 8  # in a pool. A segment has the rest
    data: Member = word(0)
    next_segment: Member = word(8)
    used: Member = u32(20)


class RangeSection(NamedTuple):
    """vm/codeman.h: a range of code. The ranges form a tree of fragments, or up to .NET 7 a list."""

    begin: Member = word(0, "RangeBegin")
    end: Member = word(8, "RangeEndOpen")
    next: Member | None = None  # in the list
    flags: Member = u32(16, "Flags")
    heap: Member = word(40, "HeapList")
    is_collectible: int = 1
    is_code_heap: int = 2
    is_stub_range: int = 4


class RangeSectionFragment(NamedTuple):
    """vm/codeman.h."""

    level_shifts: tuple[int, ...] = (49, 41, 33, 25, 17)
    level_entries: int = 256
    next: Member = word(0, "Next")
    begin: Member = word(8, "RangeBegin")
    end: Member = word(16, "RangeEndOpen")
    section: Member = word(24, "RangeSection")


class CodeHeapListNode(NamedTuple):
    """vm/codeman.h (HeapList)."""

    used_end: Member = word(24, "EndAddress")
    map_base: Member = word(32, "MapBase")
    nibble_map: Member = word(40, "HeaderMap")


class RealCodeHeader(NamedTuple):
    """vm/codeman.h. The word before a JIT body points to it, or is the kind of a block of stubs."""

    before_code: Member = word(-8)
    last_stub_kind: int = 15
    debug_info: Member = word(0)
    method_desc: Member = word(24, "MethodDesc")
    function_count: Member = u32(32, "NumUnwindInfos")
    begin: Member = u32(36)  # of the first function, as are the next two
    end: Member | None = u32(40)
    unwind_info: Member = u32(44)
    length_bits: int = 0  # with no `end`: those of the unwind info's first word that count the function's instructions
    instruction_size: int = 0
    function_size: int = 12


class DebugInfo(NamedTuple):
    """vm/debuginfostore.cpp and inc/patchpointinfo.h."""

    patchpoints_size: int | None = 40  # without 4 bytes for each local
    patchpoint_locals: Member = u32(16)
    has_bit_fields: bool = True


class NativeCodeVersionNode(NamedTuple):
    """vm/codeversion.h."""

    state_in_code_data: Member = word(0, "MethodDescCodeData.VersioningState")
    # A method's versioning state begins with its MethodDesc.
    first_in_state: Member = word(16, "MethodDescVersioningState.NativeCodeVersionNode")
    code: Member = word(0, "NativeCode")
    method_desc: Member = word(8, "MethodDesc")
    next: Member = word(24, "Next")
    tier: Member = u32(36, "OptimizationTier")


class SHash(NamedTuple):
    """inc/shash.h."""

    slots: Member = word(0)
    size: Member = u32(8)
    filled: Member = u32(12)
    ever_filled: Member = u32(16)
    most_filled: Member = u32(20)


class InlineMap(NamedTuple):
    """vm/inlinetracking.h and vm/crossloaderallocatorhash.h."""

    allocator: int = 0  # where the map begins, with its module's loader allocator. The next two count from there
    trackers: int = 8
    entries: int = 32
    is_managed: bool = False  # `entries` is a handle of a table on the GC's heap, whose entries are arrays of bytes
    managed_slots: Member = word(8)
    managed_count: Member = u32(16)
    entry_size: Member = u32(8)  # in an entry, as are the next two
    key: Member = word(16)  # a wrapper has the entry's address here, and a tracker its holder's
    roots: int = 24
    table_in_holder: int = 8


class ThreadStore(NamedTuple):
    """vm/threads.h."""

    first_link: Member = word(88, "FirstThreadLink")


class Thread(NamedTuple):
    """vm/threads.h."""

    top_frame: Member = word(8, "Frame")  # the newest of its records of passing into the runtime or into native code
    managed_id: Member = u32(16, "Id")
    blocking_lock: Member = word(24)
    link: Member = word(112, "LinkNext")
    stack_top: Member = word(120)
    stack_limit: Member = word(128)
    os_id: Member = word(296, "OSId")
    handle: Member = word(304, "GCHandle|ExposedObject")  # of the managed Thread
    last_thrown: Member = word(336, "LastThrownObject")  # a handle, until the exception has been caught
    is_fatal_error: Member = u32(344)  # the runtime has set that one, and is about to abort
    local_data: Member | None = word(568, "ThreadLocalDataPtr")
    blocking_info: Member | None = None  # on .NET 8, as is the next
    to_statics: tuple[int, ...] = ()  # the pointers that lead to the core library's thread statics


class InlinedCallFrame(NamedTuple):
    """vm/frames.h: where managed code has called native code."""

    sp: Member = word(24, "CallSiteSP")
    return_address: Member = word(32, "CallerReturnAddress")  # 0 while no call is under way
    bp: Member = word(40, "CalleeSavedFP")


class ThreadLocalData(NamedTuple):
    """vm/threadstatics.h."""

    statics: Member = word(8, "NonCollectibleTlsArrayData")
    thread: Member = word(24)
    blocking_info: Member = word(40)


class BlockingInfo(NamedTuple):
    """A thread's wait: the core library's ThreadBlockingInfo.cs, or on .NET 8 vm/threaddebugblockinginfo.h."""

    lock: Member = word(0)
    kind: Member = u32(8)
    timeout: Member = Member(12, "i")
    monitor_kind: int = 0
    lock_kind: int = 2


class SyncBlock(NamedTuple):
    """vm/syncblk.h."""

    state: Member = u32(0)
    holder_os_id: Member = word(16)
    number: Member = u32(28)
    is_held: int = 1
    number_bits: int = (1 << 31) - 1
    entry_size: int = 16  # in the table of sync blocks, whose entries have the next two
    block_in_entry: Member = word(0)
    object_in_entry: Member = word(8)


class DeadlockAwareLock(NamedTuple):
    """vm/threads.h, and vm/listlock.h for the entry that begins with it: the lock of a running static constructor."""

    holder: Member = word(0)
    method_table: Member = word(16)


class StackTrace(NamedTuple):
    """vm/object.h (StackTraceArray) and vm/clrex.h: the bytes in which an exception keeps its frames."""

    length: Member = u32(0)
    first_frame: int = 16
    frame_size: int = 32
    ip: Member = word(0)  # in a frame, as is the next
    method: Member = word(16)


class ExceptionObject(NamedTuple):
    """vm/object.h. The kernel copies an exception by these, where it cannot look its fields up by name."""

    message: Member = word(16)
    inner: Member = word(32)
    stack_trace: Member = word(48)
    first_own_field: Member = word(112)  # of a derived type. An aggregate has its array there


class EventPipe(NamedTuple):
    """EventPipeEvent and EventPipeProvider, in native/eventpipe/ep-event.h and ep-provider.h."""

    provider: Member = word(32)
    event_id: Member = u32(40)
    provider_name: Member = word(16)  # in UTF-8


class Layout(NamedTuple):
    """All the structures of one release on one CPU."""

    features: Feature = Feature.ALL
    has_table: bool = True  # False for a release that only its own descriptor tells of
    dac_table: DacTable = DacTable()
    object: Object = Object()
    string: String = String()
    array: Array = Array()
    method_table: MethodTable = MethodTable()
    generics_dict_info: GenericsDictInfo = GenericsDictInfo()
    gc_desc: GcDesc = GcDesc()
    statics: Statics = Statics()
    ee_class: EEClass = EEClass()
    field_desc: FieldDesc = FieldDesc()
    param_type_desc: ParamTypeDesc = ParamTypeDesc()
    method_desc: MethodDesc = MethodDesc()
    method_desc_chunk: MethodDescChunk = MethodDescChunk()
    instantiated_method_desc: InstantiatedMethodDesc = InstantiatedMethodDesc()
    stored_sig_method_desc: StoredSigMethodDesc = StoredSigMethodDesc()
    dynamic_method_desc: DynamicMethodDesc = DynamicMethodDesc()
    module: Module = Module()
    module_lookup_map: ModuleLookupMap = ModuleLookupMap()
    array_list: ArrayList = ArrayList()
    event_pipe: EventPipe = EventPipe()
    type_hash_table: TypeHashTable = TypeHashTable()
    symbol_stream: SymbolStream = SymbolStream()
    emitted_metadata: EmittedMetadata = EmittedMetadata()
    range_section: RangeSection = RangeSection()
    range_section_fragment: RangeSectionFragment = RangeSectionFragment()
    code_heap_list_node: CodeHeapListNode = CodeHeapListNode()
    real_code_header: RealCodeHeader = RealCodeHeader()
    debug_info: DebugInfo = DebugInfo()
    native_code_version_node: NativeCodeVersionNode = NativeCodeVersionNode()
    s_hash: SHash = SHash()
    inline_map: InlineMap = InlineMap()
    thread_store: ThreadStore = ThreadStore()
    thread: Thread = Thread()
    inlined_call_frame: InlinedCallFrame = InlinedCallFrame()
    thread_local_data: ThreadLocalData = ThreadLocalData()
    blocking_info: BlockingInfo = BlockingInfo()
    sync_block: SyncBlock = SyncBlock()
    gc_dac_vars: GcDacVars = GcDacVars()
    generation: Generation = Generation()
    heap_segment: HeapSegment = HeapSegment()
    region_free_list: RegionFreeList = RegionFreeList()
    card_table_info: CardTableInfo = CardTableInfo()
    dynamic_data: DynamicData = DynamicData()
    gc_heap_interface: GcHeapInterface = GcHeapInterface()
    gc_record: GcRecord = GcRecord()
    finalizer_queue: FinalizerQueue = FinalizerQueue()
    handle_table: HandleTable = HandleTable()
    deadlock_aware_lock: DeadlockAwareLock = DeadlockAwareLock()
    stack_trace: StackTrace = StackTrace()
    exception_object: ExceptionObject = ExceptionObject()
