"""Our `.proto` files must be the same on the wire as the definitions inside the official client."""

import importlib
from pathlib import Path

import grpc_tools
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_tools import protoc

PROTO = Path(__file__).resolve().parents[2] / "crates/kurrent/proto"
THEIR_MODULES = [
    "v1.streams_pb2",
    "v1.gossip_pb2",
    "v1.persistent_pb2",
    "v1.projections_pb2",
    "v2.streams.streams_pb2",
    "v2.streams.errors_pb2",
]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    out = tmp_path_factory.mktemp("proto") / "descriptors.bin"
    includes = [f"-I{PROTO}", f"-I{Path(grpc_tools.__file__).parent / '_proto'}"]
    files = [str(path) for path in PROTO.glob("*.proto")]
    assert protoc.main(["protoc", *includes, "--include_imports", f"-o{out}", *files]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    return pool


@pytest.fixture(scope="module")
def theirs():
    for module in THEIR_MODULES:
        importlib.import_module(f"kurrentdbclient.protos.{module}")
    return descriptor_pool.Default()


def shape(message):
    """All that the wire shows of a message: numbers, types, repetition, and which fields exclude each other."""
    if message.full_name.startswith("google.protobuf.") and message.fields:
        return message.full_name

    def field_shape(field):
        # An enum is an integer on the wire.
        kind = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.type
        rivals = field.containing_oneof and sorted(other.number for other in field.containing_oneof.fields)
        return kind, field.is_repeated, rivals, field.message_type and shape(field.message_type)

    return {field.number: field_shape(field) for field in message.fields}


@pytest.mark.parametrize(
    "name",
    [
        "event_store.client.streams.Streams",
        "event_store.client.gossip.Gossip",
        "event_store.client.persistent_subscriptions.PersistentSubscriptions",
        "kurrentdb.protocol.v2.streams.StreamsService",
    ],
)
def test_each_service_has_the_same_methods_and_messages(name, ours, theirs):
    def methods(pool):
        return {
            each.name: (
                each.client_streaming,
                each.server_streaming,
                shape(each.input_type),
                shape(each.output_type),
            )
            for each in pool.FindServiceByName(name).methods
        }

    own, official = methods(ours), methods(theirs)
    # Our Update takes Create's message, which is the official Update's with a filter and a strategy name added.
    if "Update" in own:
        options = own["Update"][2][1][3]
        del options[3][3][16], options[5][3][4], options[5][3][5]
    assert own == official


def test_each_error_detail_has_the_same_name_and_fields(ours, theirs):
    first = [
        "WrongExpectedVersion",
        "AccessDenied",
        "StreamDeleted",
        "Timeout",
        "MaximumAppendSizeExceeded",
        "BadRequest",
    ]
    second = ours.FindFileByName("v2_errors.proto").message_types_by_name.values()
    names = [f"event_store.client.{name}" for name in first]
    names += [message.full_name for message in second if message.name.endswith("ErrorDetails")]
    assert len(names) == 12
    for name in names:
        assert shape(ours.FindMessageTypeByName(name)) == shape(theirs.FindMessageTypeByName(name)), name
