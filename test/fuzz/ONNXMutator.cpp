//===- ONNXMutator.cpp - Mutates ONNX models ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Changing bytes would seldom leave a model that parses, let alone one whose
// nodes still connect. So this changes fields through protobuf's reflection,
// knows how names and tensors hang together, and joins models at their values.
//
//===----------------------------------------------------------------------===//

#include "Support.h"

#include <cmath>
#include <cstring>
#include <onnx/onnx_pb.h>

using namespace sparse_opt::fuzz;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

namespace {
class Mutator {
public:
  explicit Mutator(unsigned seed) : random(seed) {}

  void mutate(onnx::ModelProto &model);
  /// Appends the graph of `other`, with values of `model` for some inputs.
  void append(onnx::ModelProto &model, onnx::ModelProto &other);

private:
  void collect(Message &message);
  template <typename T>
  T *pickMessage();

  void mutateField(Message &message);
  void mutateList(Message &message, const FieldDescriptor *field);
  /// A negative `index` stands for a field that does not repeat.
  void mutateScalar(Message &message, const FieldDescriptor *field, int index);
  void mutateTensor(onnx::TensorProto &tensor);
  void mutateNode(onnx::NodeProto &node);
  void mutateDimension(onnx::TensorShapeProto::Dimension &dimension);

  Random random;
  std::vector<Message *> messages;
  /// The names of the model's values.
  std::vector<std::string> names;
};
} // namespace

void Mutator::collect(Message &message) {
  messages.push_back(&message);
  if (auto *node = dynamic_cast<onnx::NodeProto *>(&message)) {
    names.insert(names.end(), node->input().begin(), node->input().end());
    names.insert(names.end(), node->output().begin(), node->output().end());
  }
  const Reflection &reflection = *message.GetReflection();
  std::vector<const FieldDescriptor *> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor *field : fields) {
    if (!field->message_type())
      continue;
    if (!field->is_repeated())
      collect(*reflection.MutableMessage(&message, field));
    else
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        collect(*reflection.MutableRepeatedMessage(&message, field, i));
  }
}

template <typename T>
T *Mutator::pickMessage() {
  std::vector<Message *> matches;
  for (Message *message : messages)
    if (message->GetDescriptor() == T::descriptor())
      matches.push_back(message);
  return matches.empty() ? nullptr : static_cast<T *>(random.pick(matches));
}

//===----------------------------------------------------------------------===//
// Any field
//===----------------------------------------------------------------------===//

void Mutator::mutateScalar(Message &message, const FieldDescriptor *field,
                           int index) {
  static constexpr float kFloats[] = {0, -0.0f,  1,     -1,       0.5,
                                      3, 1e-40f, 3e38f, INFINITY, NAN};
  static constexpr int kNumDataTypes = 28;
  const Reflection &reflection = *message.GetReflection();
#define GET(TYPE)                                                              \
  (index < 0 ? reflection.Get##TYPE(message, field)                            \
             : reflection.GetRepeated##TYPE(message, field, index))
#define SET(TYPE, VALUE)                                                       \
  (index < 0 ? reflection.Set##TYPE(&message, field, VALUE)                    \
             : reflection.SetRepeated##TYPE(&message, field, index, VALUE))
  switch (field->cpp_type()) {
  case FieldDescriptor::CPPTYPE_INT32:
    return SET(Int32, random.below(kNumDataTypes));
  case FieldDescriptor::CPPTYPE_INT64:
    return SET(Int64, random.mutate(GET(Int64)));
  case FieldDescriptor::CPPTYPE_UINT64:
    return SET(UInt64, random.mutate(GET(UInt64)));
  case FieldDescriptor::CPPTYPE_FLOAT:
    return SET(Float, random.pick(kFloats));
  case FieldDescriptor::CPPTYPE_DOUBLE:
    return SET(Double, random.pick(kFloats));
  case FieldDescriptor::CPPTYPE_ENUM:
    return SET(Enum, field->enum_type()->value(
                         random.below(field->enum_type()->value_count())));
  case FieldDescriptor::CPPTYPE_STRING: {
    std::string text = GET(String);
    if (random.oneIn(2))
      random.mutate(text);
    else
      text = random.pick(names);
    return SET(String, text);
  }
  default:
    return;
  }
#undef GET
#undef SET
}

void Mutator::mutateList(Message &message, const FieldDescriptor *field) {
  const Reflection &reflection = *message.GetReflection();
  int size = reflection.FieldSize(message, field);
  int index = size ? random.below(size) : 0;
  if (size > 0 && random.oneIn(4)) {
    for (; index + 1 < size; ++index)
      reflection.SwapElements(&message, field, index, index + 1);
    return reflection.RemoveLast(&message, field);
  }
  if (field->message_type()) {
    Message *added = reflection.AddMessage(&message, field);
    if (size > 0)
      added->CopyFrom(reflection.GetRepeatedMessage(message, field, index));
    return;
  }
  if (size == 0 || random.oneIn(3)) {
    index = size;
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64)
      reflection.AddInt64(&message, field, 1);
    else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING)
      reflection.AddString(&message, field, "new");
    else
      return;
  }
  mutateScalar(message, field, index);
}

void Mutator::mutateField(Message &message) {
  const Reflection &reflection = *message.GetReflection();
  std::vector<const FieldDescriptor *> fields;
  reflection.ListFields(message, &fields);
  const google::protobuf::Descriptor &type = *message.GetDescriptor();
  const FieldDescriptor *field =
      fields.empty() || random.oneIn(6)
          ? type.field(random.below(type.field_count()))
          : random.pick(fields);
  if (random.oneIn(12))
    reflection.ClearField(&message, field);
  else if (field->is_repeated())
    mutateList(message, field);
  else if (field->message_type())
    reflection.MutableMessage(&message, field);
  else
    mutateScalar(message, field, -1);
}

//===----------------------------------------------------------------------===//
// What ONNX means
//===----------------------------------------------------------------------===//

/// The bits of an element, by `TensorProto::DataType`.
static constexpr int kElementBits[] = {0, 32, 8,  8,  16, 16, 32, 64, 0,
                                       8, 16, 64, 32, 64, 0,  0,  16, 8,
                                       8, 8,  8,  4,  4,  4,  8,  2,  2};

/// Changes elements, or else the type or the shape and the data to match.
void Mutator::mutateTensor(onnx::TensorProto &tensor) {
  std::string &bytes = *tensor.mutable_raw_data();
  if (tensor.data_type() == onnx::TensorProto::INT64 && bytes.size() >= 8 &&
      !random.oneIn(4)) {
    char *place = &bytes[random.below(bytes.size() / 8) * 8];
    int64_t value;
    std::memcpy(&value, place, 8);
    value = random.mutate(value);
    std::memcpy(place, &value, 8);
    return;
  }
  if (random.oneIn(3))
    return random.overwrite(bytes);

  if (random.oneIn(3))
    tensor.set_data_type(random.below(std::size(kElementBits)));
  else
    mutateList(tensor, tensor.GetDescriptor()->FindFieldByName("dims"));
  uint64_t bits =
      kElementBits[uint32_t(tensor.data_type()) % std::size(kElementBits)];
  for (int64_t size : tensor.dims())
    bits *= size;
  std::string old = bytes + '\1';
  bytes.resize((bits + 7) / 8 % 4096);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = old[i % std::max<size_t>(old.size() - 1, 1)];
}

void Mutator::mutateNode(onnx::NodeProto &node) {
  if (node.input_size() > 0 && random.oneIn(2)) {
    random.pick(*node.mutable_input()) = random.pick(names);
  } else if (node.attribute_size() > 0 && !random.oneIn(4)) {
    onnx::AttributeProto &attribute = random.pick(*node.mutable_attribute());
    if (attribute.type() == onnx::AttributeProto::INTS)
      mutateList(attribute, attribute.GetDescriptor()->FindFieldByName("ints"));
    else if (attribute.type() == onnx::AttributeProto::INT)
      attribute.set_i(random.mutate(attribute.i()));
    else
      mutateField(attribute);
  } else {
    mutateField(node);
  }
}

/// Changes equal dimensions alike, so that the inputs still fit together.
void Mutator::mutateDimension(onnx::TensorShapeProto::Dimension &dimension) {
  onnx::TensorShapeProto::Dimension old = dimension;
  if (random.oneIn(2))
    dimension.set_dim_param(std::string(1, char('a' + random.below(4))));
  else
    dimension.set_dim_value(random.mutate(dimension.dim_value()));
  if (random.oneIn(3))
    return;
  for (Message *message : messages)
    if (auto *other = dynamic_cast<decltype(old) *>(message);
        other && other->dim_value() == old.dim_value() &&
        other->dim_param() == old.dim_param())
      *other = dimension;
}

void Mutator::mutate(onnx::ModelProto &model) {
  names = {""};
  collect(model);
  auto *tensor = pickMessage<onnx::TensorProto>();
  auto *node = pickMessage<onnx::NodeProto>();
  auto *dimension = pickMessage<onnx::TensorShapeProto::Dimension>();
  auto *type = pickMessage<onnx::TypeProto::Tensor>();
  size_t choice = random.below(10);
  if (choice < 3 && tensor) {
    mutateTensor(*tensor);
  } else if (choice < 5 && node) {
    mutateNode(*node);
  } else if (choice < 7 && dimension) {
    mutateDimension(*dimension);
  } else if (choice < 8 && type) {
    int old = type->elem_type(), other = random.below(std::size(kElementBits));
    for (Message *message : messages)
      if (auto *peer = dynamic_cast<onnx::TypeProto::Tensor *>(message);
          peer && peer->elem_type() == old)
        peer->set_elem_type(other);
  } else {
    mutateField(*random.pick(messages));
  }
}

void Mutator::append(onnx::ModelProto &model, onnx::ModelProto &other) {
  onnx::GraphProto &graph = *model.mutable_graph();
  if (graph.node_size() == 0 || other.graph().node_size() == 0)
    return;
  std::vector<std::string> values = {""};
  for (const onnx::NodeProto &node : graph.node())
    values.insert(values.end(), node.output().begin(), node.output().end());

  // Sometimes one node only takes over the other's operator or attributes.
  if (random.oneIn(3)) {
    onnx::NodeProto &node = random.pick(*graph.mutable_node());
    const onnx::NodeProto &donor = random.pick(other.graph().node());
    node.set_op_type(donor.op_type());
    node.set_domain(donor.domain());
    *node.mutable_attribute() = donor.attribute();
    return;
  }

  std::string suffix = std::to_string(random.below(1000));
  collect(*other.mutable_graph());
  std::string joint = names.empty() ? "" : random.pick(names);
  std::string value =
      values.size() > 1 ? values[1 + random.below(values.size() - 1)] : "";
  auto rename = [&](std::string &name) { name += name.empty() ? "" : suffix; };
  for (Message *message : messages) {
    if (auto *node = dynamic_cast<onnx::NodeProto *>(message)) {
      for (std::string &name : *node->mutable_input())
        name == joint ? void(name = value) : rename(name);
      for (std::string &name : *node->mutable_output())
        rename(name);
    } else if (auto *port = dynamic_cast<onnx::ValueInfoProto *>(message)) {
      rename(*port->mutable_name());
    } else if (auto *tensor = dynamic_cast<onnx::TensorProto *>(message)) {
      rename(*tensor->mutable_name());
    }
  }
  graph.MergeFrom(other.graph());
  model.mutable_functions()->MergeFrom(other.functions());
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  onnx::ModelProto model;
  Random random(seed);
  std::string bytes(reinterpret_cast<char *>(data), size);
  if (random.oneIn(50) || !model.ParseFromString(bytes)) {
    random.mutate(bytes);
  } else {
    Mutator(seed + 1).mutate(model);
    bytes = model.SerializeAsString();
  }
  return replaceInput(bytes, data, size, maxSize);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t *first,
                                            size_t firstSize,
                                            const uint8_t *second,
                                            size_t secondSize, uint8_t *result,
                                            size_t maxSize, unsigned seed) {
  onnx::ModelProto model, other;
  if (!model.ParseFromArray(first, firstSize) ||
      !other.ParseFromArray(second, secondSize))
    return 0;
  Mutator(seed).append(model, other);
  return replaceInput(model.SerializeAsString(), result, 0, maxSize);
}
// NOLINTEND(readability-identifier-naming)
